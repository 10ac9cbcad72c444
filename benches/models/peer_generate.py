"""Answer tokenized prompts greedily with one peer, in the fastest way that we know for it, and write Parquet."""

import argparse
import json
import time
from pathlib import Path

from models.cases import PRECISIONS, TEXT_PEERS
from peers import results
from peers.decoders import Decoder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=TEXT_PEERS)
    parser.add_argument("weights", type=Path)
    parser.add_argument("prompts", type=Path, help="a JSON list of lists of token ids")
    parser.add_argument("max_tokens", type=int)
    parser.add_argument("--precision", choices=PRECISIONS, required=True)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--stats", type=Path, required=True)
    args = parser.parse_args()

    prompts = json.loads(args.prompts.read_text())
    decoder = Decoder(args.peer, args.weights, args.precision, args.max_tokens)
    results.load_writer()
    start = time.perf_counter()
    results.write(decoder.answer(prompts), args.output)
    args.stats.write_text(json.dumps({"seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main()
