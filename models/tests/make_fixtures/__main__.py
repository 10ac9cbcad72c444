"""Write the tests' checkpoints and expected values: python models/tests/make_fixtures [PART...].

Every expected value comes from transformers, sentence-transformers, timm or Pillow, never from forebay. The results are
committed, so this runs only when a fixture changes. It needs the packages in benches/requirements.txt, with
sentence-transformers and sentencepiece.
"""

import argparse

import choices
import classifiers
import decoders
import encoders
import images
import published

PARTS = {
    "decoders": decoders.write,
    "choices": choices.write,
    "classifiers": classifiers.write,
    "encoders": encoders.write,
    "images": images.write,
    "published": published.write,
    "published-encoders": encoders.write_published,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    for part in parser.parse_args().parts or PARTS:
        PARTS[part]()
