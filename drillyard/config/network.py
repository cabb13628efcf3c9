"""`network_settings` and `action_limits`: what a model is made of."""

from typing import Annotated, Any, Literal

from pydantic import Field

from drillyard.config.base import Float, Int, Settings, one_message, setting

Width = Annotated[Int, Field(gt=0)]
Widths = Annotated[list[Width], Field(min_length=1)]


class MemorySettings(Settings):
    tolerates_stray_keys = True

    sequence_length: Int = setting(64, "Steps that a gradient flows back through.", gt=0)
    memory_size: Int = setting(128, "Numbers that each agent carries between steps.", gt=0, multiple_of=2)
    type: Literal["lstm", "gru"] = setting("lstm", "The recurrent cell.")


class EncoderSettings(Settings):
    type: str = setting(..., "A subclass of `drillyard.Encoder`, as MODULE:CLASS.")
    sensors: list[str] = setting(list, "Names or positions of the sensors that it encodes. Empty: every image.")
    options: dict[str, Any] = setting(dict, "Keyword arguments for the class.")


class ActionLimits(Settings):
    max_change: Float | None = setting(
        None, "The most that a continuous action moves in one decision, where its range is -1 to 1.", gt=0, le=2
    )
    min_hold: Int = setting(1, "The fewest decisions for which a choice is held, unless a mask forbids it.", ge=1)
    delay: Int = setting(0, "How many decisions late the agent sees. Until then it sees zeros.", ge=0, le=100)

    def _complete(self) -> None:
        if not self.changed_keys():
            raise ValueError("limits nothing. Give max_change, a min_hold above 1 or a delay, or remove it")


class NetworkSettings(Settings):
    tolerates_stray_keys = True

    normalize: bool = setting(False, "Standardize vector observations by their running mean and deviation.")
    hidden_units: Annotated[Width | Widths, one_message("a whole number above 0, or a list of them")] = setting(
        128, "The width of every hidden layer, or a list with one width per layer."
    )
    num_layers: Int = setting(2, "Hidden layers; 0 builds one. A list of widths sets it.", ge=0)
    vis_encode_type: Literal["simple", "nature_cnn", "resnet", "small", "match3", "fully_connected"] = setting(
        "simple",
        "The encoder for cameras and grids. `simple` is `match3` for one with a side under 20, and `fully_connected` "
        "under 5. `small` is sized for a CPU, and for images of up to 24 a side.",
    )
    image_side: Int | None = setting(
        None, "A larger image is shrunk inside the model, to each cell's mean and contrast, and is stored so.", gt=0
    )
    entity_encoder: Literal["attention", "pooled"] = setting(
        "attention",
        "For buffer sensors. `pooled` is the mean and maximum of a small network, and far cheaper. "
        "`normalize` then scales their features.",
    )
    memory: MemorySettings | None = setting(None, "Makes the network recurrent.")
    traces: list[Annotated[Float, Field(gt=0, lt=1)]] = setting(
        list,
        "A memory that needs no training: for each of these decays, the networks also see a running mean of the "
        "vector observations.",
    )
    trace_images: bool = setting(False, "The traces also follow each image, as its means over 4 by 4 cells.")
    goal_conditioning_type: Literal["hyper", "none"] = setting(
        "hyper", "With `hyper`, goal signals also generate the weights of the last hidden layer."
    )
    deterministic: bool = setting(False, "Always take the likeliest action. Meant for `--inference`.")
    activation: Literal["swish", "relu", "leaky_relu", "elu", "tanh"] = setting("swish", "Of the hidden layers.")
    weight_init: Literal["lecun", "orthogonal", "xavier"] = setting(
        "lecun", "How hidden layers and action heads start. `lecun` is normal with deviation 1/sqrt(inputs)."
    )
    layer_norm: bool = setting(False, "Layer normalization before each hidden activation.")
    normalize_clip: Float = setting(5.0, "Normalized observations are clipped to plus or minus this.", gt=0)
    encoders: list[EncoderSettings] = setting(list, "Your own encoders for chosen sensors.")
    entries: dict[str, list[Annotated[Int, Field(ge=0)]]] = setting(
        dict, "By a sensor's name or position, the only entries of it that the networks see. `[]` hides any sensor."
    )

    def _complete(self) -> None:
        if isinstance(self.hidden_units, list):
            if "num_layers" in self.model_fields_set and self.num_layers != len(self.hidden_units):
                raise ValueError(
                    f"hidden_units lists {len(self.hidden_units)} layers but num_layers is {self.num_layers}. "
                    "Remove num_layers"
                )
            self.num_layers = len(self.hidden_units)
        if self.trace_images and not self.traces:
            raise ValueError("trace_images adds to the traces, and there are none. Set traces too, or remove it")
        if self.memory and self.traces:
            raise ValueError("a model has one memory. Keep `memory` or `traces`")

    @property
    def widths(self) -> list[int]:
        if isinstance(self.hidden_units, list):
            return self.hidden_units
        return [self.hidden_units] * max(self.num_layers, 1)
