"""Measures a running server's decoding with many streams at once, and prints a line of JSON.

The rate counts the tokens that clients receive while all streams are decoding, which is the state
that `engine bench model` times. Each stream has a prompt of its own, of random ids.
"""

import argparse
import asyncio
import json
import random
import time


async def stream(port: int, request: dict[str, object]) -> tuple[list[float], int]:
    """Returns when each event with text came, and how many tokens the answer has."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    body = json.dumps(request).encode()
    writer.write(b"POST /v1/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body) + body)
    if b" 200 " not in (status := await reader.readline()):
        raise RuntimeError(status + await reader.read(4096))
    times: list[float] = []
    while line := await reader.readline():
        if b'"choices":[]' in line:
            writer.close()
            return times, json.loads(line.removeprefix(b"data: "))["usage"]["completion_tokens"]
        if line.startswith(b"data: "):
            times.append(time.perf_counter())
    raise RuntimeError("a stream ended early")


async def measure(options: argparse.Namespace) -> dict[str, float]:
    requests = [
        {
            "prompt": [random.randrange(options.vocabulary) for _ in range(options.prompt_tokens)],
            "max_tokens": options.max_tokens,
            "temperature": options.temperature,
            "ignore_eos": True,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        for _ in range(options.streams)
    ]
    start = time.perf_counter()
    answers = await asyncio.gather(*(stream(options.port, request) for request in requests))
    first = max(times[0] for times, _ in answers)
    last = min(times[-1] for times, _ in answers)
    if last <= first:
        raise RuntimeError("the streams never all ran at once; raise --max-tokens")
    # A token that completes no character has no event of its own.
    tokens = sum(
        sum(first < at <= last for at in times) * count / len(times) for times, count in answers
    )
    seconds = max(times[-1] for times, _ in answers) - start
    return {
        "decode_tokens_per_second": round(tokens / (last - first), 1),
        "decode_seconds": round(last - first, 3),
        "tokens_per_second_with_prefill": round(sum(count for _, count in answers) / seconds, 1),
        "last_first_token_seconds": round(first - start, 3),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True, help="on this machine")
    parser.add_argument("--vocabulary", type=int, required=True, help="ids are drawn below this")
    parser.add_argument("--streams", type=int, default=64)
    parser.add_argument("--prompt-tokens", type=int, default=448)
    parser.add_argument("--max-tokens", type=int, default=192)
    parser.add_argument("--temperature", type=float, default=1)
    print(json.dumps(asyncio.run(measure(parser.parse_args()))))


if __name__ == "__main__":
    main()
