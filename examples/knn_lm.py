"""A complete kNN-LM on kvstore alone: python knn_lm.py STORE TRAIN.txt TEST.txt"""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import kvstore

NAME, K, TEMPERATURE, WEIGHT = "distilbert/distilgpt2", 64, 1.0, 0.2
tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModelForCausalLM.from_pretrained(NAME)
hooked: dict[str, torch.Tensor] = {}
model.transformer.h[-1].mlp.register_forward_pre_hook(lambda _, args: hooked.update(keys=args[0][0]))


@torch.no_grad()
def read(line: str) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Each token's key, id and probability."""
    tokens = torch.tensor(tokenizer(tokenizer.bos_token + line).input_ids)
    probabilities = model(tokens[None, :-1]).logits[0].softmax(1)
    return hooked["keys"], tokens[1:], probabilities.gather(1, tokens[1:, None])[:, 0]


train, test = (filter(None, Path(name).read_text("utf-8").splitlines()) for name in sys.argv[2:4])
with kvstore.Store.create(sys.argv[1], dim=model.config.hidden_size) as store:
    with store.writer() as writer:
        for number, line in enumerate(train):
            writer.put(str(number), *read(line)[:2])
    queries, targets, base = map(torch.cat, zip(*map(read, test), strict=True))
    hits = store.search(queries[None], k=K)

votes = (-hits.distances[0] / TEMPERATURE).softmax(1)
memory = (votes * (hits.values[0] == targets[:, None])).sum(1)
for name, p in [("base", base), ("knn", WEIGHT * memory + (1 - WEIGHT) * base)]:
    print(name, round(float((-p.log().mean()).exp()), 2))
