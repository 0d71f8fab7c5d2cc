"""A pretend accelerator. Its tensors claim torch's meta device and compute on the CPU, and all traffic is counted."""

from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = torch.device("meta")


class Remote(torch.Tensor):
    @staticmethod
    def __new__(cls, real):
        made = torch.Tensor._make_wrapper_subclass(
            cls, real.shape, real.stride(), real.storage_offset(), dtype=real.dtype, device=DEVICE
        )
        made.real_data = real
        return made

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise AssertionError("Used outside an Accelerator.")


def storage(tensor):
    return tensor.untyped_storage().data_ptr()


class Accelerator(TorchDispatchMode):
    """Counts "uploads", "reads", and the bytes "copied" out of the tensors that `watched()` returns."""

    def __init__(self):
        super().__init__()
        self.counts, self.watched = Counter(), list

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        given = tree_leaves((args, kwargs or {}))
        remote = [each.real_data for each in given if isinstance(each, Remote)]
        local = [each for each in given if type(each) is torch.Tensor and each.ndim]
        target = next((each for each in given if isinstance(each, torch.device)), DEVICE if remote else None)
        if not remote and target != DEVICE:
            return operator(*args, **kwargs or {})

        def real(each):
            if isinstance(each, torch.device):
                return torch.device("cpu")
            return each.real_data if isinstance(each, Remote) else each

        result = operator(*tree_map(real, args), **tree_map(real, kwargs or {}))
        made = [each for each in tree_leaves(result) if isinstance(each, torch.Tensor)]
        self.counts["uploads"] += len(local)
        # A result whose size depends on the data makes the host wait too.
        waits = torch.Tag.dynamic_output_shape in operator.tags and "index" not in str(operator)
        self.counts["reads"] += target != DEVICE or not made or waits
        pools = {storage(each.real_data) for each in self.watched()}
        if pools.intersection(map(storage, remote)) and "attention" not in str(operator):
            self.counts["copied"] += sum(each.nbytes for each in made if storage(each) not in pools)
        if target != DEVICE:
            return result
        if made and isinstance(args[0], Remote) and result is args[0].real_data:
            return args[0]
        return tree_map(lambda each: Remote(each) if isinstance(each, torch.Tensor) else each, result)
