#!/usr/bin/env python3
"""Writes the demo's training text, held-out text and tokenizer, from R's package janeaustenr."""

import argparse
import json
import re
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

# Of each PASSAGES_PER_HELD_OUT passages, which are runs of paragraphs, one is held out.
PASSAGE_PARAGRAPHS = 20
PASSAGES_PER_HELD_OUT = 32
END = "<|endoftext|>"


def strings_of(vector: bytes) -> Iterator[str]:
    """The entries of a character vector in version 3 of R's serialisation."""
    (encoding_bytes,) = struct.unpack_from(">i", vector, 14)
    offset = 18 + encoding_bytes
    _, count = struct.unpack_from(">ii", vector, offset)
    offset += 8
    for _ in range(count):
        _, size = struct.unpack_from(">ii", vector, offset)
        offset += 8
        yield vector[offset : offset + size].decode()
        offset += size


def novels_of(database: bytes) -> Iterator[str]:
    """An .rdb file is a series of zlib streams, each behind four bytes of length."""
    while database:
        stream = zlib.decompressobj()
        yield "\n".join(strings_of(stream.decompress(database[4:])))
        database = stream.unused_data


def paragraphs_of(novel: str) -> Iterator[str]:
    """Each on one line, without the underscores of italics. Headings are left out."""
    for block in re.split(r"\n\s*\n", novel):
        paragraph = " ".join(block.replace("_", "").split())
        if re.search(r"[a-z].*[.!?,:;\"'-]$", paragraph):
            yield paragraph


def make_tokenizer(paragraphs: list[str], size: int) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=[END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(paragraphs, trainer)
    return tokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", type=Path, help="the package's data/Rdata.rdb")
    parser.add_argument("folder", type=Path, help="holds config.json, and gets the results")
    arguments = parser.parse_args()
    folder: Path = arguments.folder

    training: list[str] = []
    held_out: list[str] = []
    novels = novels_of(arguments.database.read_bytes())
    for index, paragraph in enumerate(each for novel in novels for each in paragraphs_of(novel)):
        passage = index // PASSAGE_PARAGRAPHS
        (training if (passage + 1) % PASSAGES_PER_HELD_OUT else held_out).append(paragraph)
    for name, paragraphs in ("training.txt", training), ("held-out.txt", held_out):
        (folder / name).write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8")

    size = json.loads((folder / "config.json").read_bytes())["vocab_size"]
    make_tokenizer(training, size).save(str(folder / "tokenizer.json"), pretty=False)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


if __name__ == "__main__":
    main()
