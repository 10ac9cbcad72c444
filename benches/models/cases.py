"""What is measured: the cases and their targets. Row counts suit two cores; --scale multiplies them."""

from dataclasses import dataclass, field
from enum import Enum

from harness.models import CLASSIFIERS, RESNET_18, RESNET_50, SMOL_135, SMOL_360, VIT

PRECISIONS = ("f32", "bf16", "int8")
# The precisions that each peer has.
PHOTO_PEERS = {
    "openvino": PRECISIONS,
    "onnxruntime": ("f32",),
    "torch": ("f32", "bf16"),
    "ray": ("f32", "bf16"),
    "daft": ("f32", "bf16"),
}
TEXT_PEERS = {"openvino": PRECISIONS, "transformers": ("f32", "bf16")}


class Table(Enum):
    """The part of the report that a case belongs to."""

    TUNED = "Rows per second, from a loaded model to a written file"
    OTHER = "Other work"
    PROCESS = "The whole process"
    STARTUP = "From process start to the first answer"
    AGREEMENT = "Labels at lower precision"


@dataclass(frozen=True)
class Case:
    name: str
    table: Table
    model: str
    # The name of a method of inputs.Inputs.
    input: str
    rows: int
    # The ratio to reach over the fastest peer at each precision, or over each named peer. 1 if absent.
    targets: dict[str, float] = field(default_factory=dict)
    # Run unless --peer names others. By default, the fastest at the task.
    peers: tuple[str, ...] = ("openvino", "onnxruntime")
    # Whether --scale changes the row count.
    scales: bool = True
    one_core: bool = False
    avx2: bool = False

    @property
    def on_photos(self) -> bool:
        return self.model in CLASSIFIERS

    def can_run(self, peer: str, precision: str) -> bool:
        # Of the peers, only OpenVINO can be held to AVX2.
        offered = (PHOTO_PEERS if self.on_photos else TEXT_PEERS).get(peer, ())
        return precision in offered and (peer == "openvino" or not self.avx2)


def targets(*ratios: float) -> dict[str, float]:
    return dict(zip(PRECISIONS, ratios, strict=True))


CASES = [
    Case("resnet-50", Table.TUNED, RESNET_50, "jpegs", 400, targets(1.15, 1.15, 1.3)),
    Case("vit", Table.TUNED, VIT, "jpegs", 64, targets(1.2, 1.3, 1.5)),
    Case("smollm-135m", Table.TUNED, SMOL_135, "transactions", 256, targets(1.4, 1.7, 3)),
    Case("smollm-360m", Table.TUNED, SMOL_360, "transactions", 128, targets(1.4, 1.7, 3)),
    Case("resnet-18", Table.OTHER, RESNET_18, "jpegs", 300),
    Case("png", Table.OTHER, RESNET_50, "pngs", 100),
    Case("12-megapixels", Table.OTHER, RESNET_50, "large_jpegs", 32),
    Case("3-photos", Table.OTHER, RESNET_50, "jpegs", 3, scales=False),
    Case("3-prompts", Table.OTHER, SMOL_135, "transactions", 3, scales=False),
    Case("long-prompts", Table.OTHER, SMOL_135, "long_prompts", 4),
    Case("long-answers", Table.OTHER, SMOL_135, "long_answers", 8),
    Case("one-core-photos", Table.OTHER, RESNET_50, "jpegs", 60, one_core=True),
    Case("one-core-text", Table.OTHER, SMOL_135, "transactions", 32, one_core=True),
    Case("avx2-photos", Table.OTHER, RESNET_50, "jpegs", 100, avx2=True),
    Case("avx2-text", Table.OTHER, SMOL_135, "transactions", 48, avx2=True),
    Case("process", Table.PROCESS, RESNET_50, "jpegs", 1000, {"ray": 3.5, "daft": 2.5}, peers=("ray", "daft")),
    Case("first-photo", Table.STARTUP, RESNET_50, "jpegs", 1, peers=(), scales=False),
    Case("first-token", Table.STARTUP, SMOL_360, "question", 1, peers=(), scales=False),
    Case("agreement-resnet-50", Table.AGREEMENT, RESNET_50, "crops", 1000, peers=()),
    Case("agreement-vit", Table.AGREEMENT, VIT, "crops", 1000, peers=()),
]
