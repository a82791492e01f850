"""Every key of a training config, with its default."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal, TypeVar

from udctoolbox.config import Config, plain
from udctoolbox.core.component import Space
from udctoolbox.errors import InputError, unknown
from udctoolbox.registry import check_arguments

T = TypeVar("T")


@dataclass(kw_only=True)
class Data:
    """The real pairs."""

    train: str | None = None
    """A folder of pairs. A run whose ``simulate.ratio`` is 1 needs none."""
    val: str | None = None
    """By default the validation split of ``train``, or else some of its pairs. ``"none"`` turns validation off."""
    exclude: list[Any] = field(default_factory=list)
    """Names of pairs not to train on."""
    display: str | None = None
    space: Space = "linear"
    peak: float = 1.0
    """The largest value of float images that are to be trained on as they are, with no encoding."""
    encoding: Literal["unit", "hdr", "10bit", "8bit"] | None = None
    """How float files are scaled or tone-mapped to run from 0 to 1. By default it is recognised from the data."""
    source: str = ""
    """Where to get the dataset, for the message when it is missing."""


@dataclass(kw_only=True)
class Simulate:
    """Pairs that are generated during training."""

    generator: Any = None
    ratio: float = 0.5
    """Their share of each batch."""
    photos: str | None = None
    """A folder of clean sRGB photos; by default scenes are procedural."""
    own_scenes: float = 0.0
    """The share of scenes that are remixed from the clean halves of the training pairs."""
    lamps: float = 0.0
    """The share of scenes that get lamps, strip lights and windows far above white. It needs a calibrated camera."""
    exposure: float = 0.0
    """The deviation of the scenes' log exposure; white balance and saturation vary too. It needs such a camera."""
    jpeg: float = 0.0
    """The share of frames that are compressed, at a JPEG quality from 80 to 98."""
    binned: float = 0.0
    """The share of frames that are binned 2x2 and enlarged again, as ``restore`` does. It needs such a camera."""
    vivid: float = 0.0
    """The share of scenes that get large patches of saturated colour or of white."""
    frame_size: tuple[int, int] | None = None
    pool: int = 16
    """The number of simulated frames that crops are taken from."""
    refresh: int = 20
    """The number of steps after which the oldest of them is replaced."""


@dataclass(kw_only=True)
class DemoData:
    """The pairs that ``--demo`` simulates in place of a dataset."""

    camera: Any = None
    pairs: int = 32
    val_pairs: int = 4
    frame_size: tuple[int, int] = (256, 256)
    bayer: bool = False
    """Four channels, as in UDC-SIT: Gr, R, B, Gb."""


@dataclass(kw_only=True)
class Schedule:
    """Shares of the whole run, so that they follow ``steps``. The learning rate falls along a cosine."""

    warmup: float = 0.0
    final_lr: float = 0.01
    """As a share of the initial one."""
    frozen_bn: float = 0.0
    """The last part of the run, in which BatchNorm's statistics are fixed."""


@dataclass(kw_only=True)
class Settings:
    """A resolved training config."""

    model: Any
    """What is trained and saved: ``dict(type=...)``, or ``dict(load=MODEL)`` to go on from trained weights."""
    task: dict[str, Any]
    optimizer: dict[str, Any]
    steps: int
    minutes: float | None = None
    """A time limit. The schedules follow whichever of the two runs out first."""
    batch_size: int
    """Over all processes."""
    micro_batch: int | None = None
    """Crops in one forward pass; by default as many as fit."""
    crop_size: int
    flips: bool = False
    turns: bool = False
    data: Data = field(default_factory=Data)
    simulate: Simulate = field(default_factory=Simulate)
    schedule: Schedule = field(default_factory=Schedule)
    clip_grad_norm: float | None = None
    ema_decay: float | None = None
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    compile: bool | None = None
    """Whether to compile faster layers. By default, if the run is long enough to gain.
    ``False`` also turns CUDA graphs off."""
    deterministic: bool = True
    """On a GPU, use only kernels that give the same bits each time."""
    seed: int = 0
    validations: int = 20
    """Spread evenly over the run; the last is at its end."""
    checkpoint_minutes: float = 5.0
    stop_after: int | None = None
    """Save and stop at this step, as Ctrl-C would."""
    vis_backends: list[dict[str, Any]] = field(default_factory=list)
    custom_hooks: list[dict[str, Any]] = field(default_factory=list)
    custom_imports: list[str] = field(default_factory=list)
    licence: str = "unspecified"
    description: str = ""
    demo: dict[str, Any] = field(default_factory=dict)
    """What ``--demo`` changes."""
    demo_data: DemoData = field(default_factory=DemoData)

    def __post_init__(self) -> None:
        counts = ("steps", "minutes", "batch_size", "micro_batch", "crop_size", "validations", "clip_grad_norm")
        positive = {key: getattr(self, key) for key in (*counts, "stop_after")}
        positive |= {"simulate.pool": self.simulate.pool, "simulate.refresh": self.simulate.refresh}
        for key, value in positive.items():
            if value is not None and not 0 < value < float("inf"):
                raise InputError(f"{key} must be positive, not {value}.")
        shares = {f"schedule.{key}": value for key, value in vars(self.schedule).items()}
        shares |= {
            f"simulate.{key}": getattr(self.simulate, key)
            for key in ("own_scenes", "lamps", "exposure", "jpeg", "binned", "vivid")
        }
        for key, value in (shares | {"simulate.ratio": self.simulate.ratio, "ema_decay": self.ema_decay}).items():
            if value is not None and not 0 <= value <= 1:
                raise InputError(f"{key} must be from 0 to 1, not {value}.")

    def compiles(self, device_type: str) -> bool:
        """By default, if the run is long enough to gain: compiling takes seconds for a CPU and minutes for a GPU."""
        pixels, minutes = (3e6, 0.3) if device_type == "cpu" else (2e9, 5)
        long = self.steps * self.batch_size * self.crop_size**2 >= pixels and (self.minutes or minutes) >= minutes
        return long if self.compile is None else self.compile

    @property
    def fine_tunes(self) -> bool:
        return isinstance(self.model, Mapping) and "load" in self.model

    @property
    def simulated_share(self) -> float:
        return 0.0 if self.simulate.generator is None else self.simulate.ratio


def parse(config: Config) -> Settings:
    """Check a config's keys and values, and fill in the defaults."""
    return _build(Settings, config, "config")


def _build(kind: type[T], values: Any, where: str) -> T:
    if not isinstance(values, Mapping):
        raise InputError(f"{where} must be a dict, not {values!r}.")
    check_arguments(kind, values, where)
    nested = {f.name: f.type for f in fields(kind) if is_dataclass(f.type) and f.name in values}  # type: ignore[arg-type]
    return kind(**{**values, **{key: _build(inner, values[key], key) for key, inner in nested.items()}})  # type: ignore[arg-type]


def registered(registry: Any, what: str, entry: Config, **supplied: Any) -> tuple[Any, dict[str, Any]]:
    """An entry's class in one of mmengine's registries, whose own look-up imports any name, and its arguments."""
    if (name := str(entry.get("type"))) not in registry.module_dict:
        raise unknown(what, name, registry.module_dict)
    arguments = plain({key: value for key, value in entry.items() if key != "type"}) | supplied
    check_arguments(registry.module_dict[name], arguments, name)
    return registry.module_dict[name], arguments
