"""CTranslate2 in a process of its own, which loads no torch. It answers each line of JSON with one."""

import functools
import json
import os
import sys
import time
from typing import Any

import ctranslate2


@functools.lru_cache(maxsize=2)
def _engine(folder: str, prompted: bool, side_by_side: bool) -> Any:
    cores = len(os.sched_getaffinity(0))
    threads = {"inter_threads": cores, "intra_threads": 1} if side_by_side else {"intra_threads": cores}
    return (ctranslate2.Generator if prompted else ctranslate2.Translator)(folder, compute_type="int8", **threads)


def _run(job: dict[str, Any]) -> dict[str, Any]:
    """Batches are sorted by length. What all prompts begin with is given as CTranslate2's static prompt."""
    sources, size, prompted = job["sources"], job["size"], job["static"] is not None
    engine, order = (
        _engine(job["folder"], prompted, job["side_by_side"]),
        sorted(range(len(sources)), key=lambda i: -len(sources[i])),
    )
    start, pending = time.perf_counter(), {}
    for batch in (order[at : at + size] for at in range(0, len(order), size)):
        own, limit = [sources[i] for i in batch], job["limits"][batch[0]]
        settings = {"beam_size": job["beam"], "end_token": job["ends"], "asynchronous": True}
        if prompted:
            settings |= {"max_length": limit, "static_prompt": job["static"], "include_prompt_in_result": False}
            results = engine.generate_batch(own, **settings)
        else:
            results = engine.translate_batch(
                own, max_decoding_length=limit, min_decoding_length=job["least"], **settings
            )
        pending.update(zip(batch, results, strict=True))
    results = [pending[i].result() for i in range(len(sources))]
    outputs = [result.sequences[0] if prompted else result.hypotheses[0] for result in results]
    return {"seconds": time.perf_counter() - start, "outputs": outputs}


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(_run(json.loads(line))), flush=True)
