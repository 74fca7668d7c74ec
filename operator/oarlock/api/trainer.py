"""`spec.trainer`: what the built-in trainer trains, and how."""

from typing import Annotated, Literal

from pydantic import Field

from oarlock.api.additions import Added
from oarlock.api.base import ApiModel, Json, Rule
from oarlock.api.parallel import TRAINER_RULES as PARALLEL_RULES
from oarlock.api.parallel import Parallel

Count = Annotated[int, Field(ge=1)]
CountOrZero = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Text = Annotated[str, Field(min_length=1, max_length=1024)]
Beta = Annotated[float, Field(ge=0, lt=1)]
TokenRange = Annotated[list[CountOrZero], Field(min_length=2, max_length=2)]


class Model(ApiModel):
    """The model: pretrained, by nameOrPath, or new, from config alone. No code of the model's own is ever run."""

    name_or_path: Text | None = None
    """A name on the Hugging Face hub, the path of a folder in the pod, or the URL of one in a bucket."""
    revision: Text = "main"
    """The hub model's branch, tag or commit."""
    config: Json = Field(default_factory=dict)
    """Values for the model's config.json. Without nameOrPath it needs model_type, and weights start at random."""
    tokenizer: Text | None = None
    """A tokenizer's hub name, folder or URL. If left out, the model's own, or a byte-level one for a new model."""
    chat_template: Annotated[Annotated[str, Field(min_length=1, max_length=65536)] | None, Added(2)] = None
    """A Jinja chat template, or the path of a file with one. It replaces the tokenizer's, in final/ too."""

    rules = (
        Rule("has(self.nameOrPath) || has(self.config)", "set nameOrPath, or config to train from scratch"),
        Rule("!has(self.revision) || has(self.nameOrPath)", "revision needs nameOrPath", ".revision"),
    )


class Lora(ApiModel):
    """Train low-rank adapters only. final/ holds the merged model, and final/adapter/ the adapter."""

    rank: Count = 16
    """The adapters' rank."""
    alpha: Count = 32
    """An adapter's output is scaled by alpha / rank."""
    target_modules: Annotated[list[Text], Field(max_length=64)] = Field(default_factory=list)
    """Names of the layers to adapt, such as q_proj. If empty, every linear layer but the output layer."""


class Data(ApiModel):
    """Text, JSON, CSV, Parquet or Arrow, with rows of text, prompt and completion, chats, instructions or tokens."""

    train: Text
    """A file, a folder or a glob, as a path or a bucket's URL. Or a hub data set, as
    owner/name[:subset][@split][#revision]."""
    eval: Text | None = None
    """The evaluation set, in the same forms. The split of a hub data set is validation if left out."""
    text_field: Text = "text"
    """The field that holds a row's plain text."""
    ignore_columns: Annotated[list[Text], Field(max_length=64), Added(2)] = Field(default_factory=list)
    """Columns to read the rows without, such as a label or an image, which would fail the job."""
    sequence_length: Annotated[int, Field(ge=2)] = 1024
    """Tokens per sample, or per source with Seq2Seq. Text is packed to this length, and longer rows are truncated."""
    target_length: Annotated[int, Field(ge=2)] = 128
    """Seq2Seq only: longer completions are truncated to this many tokens."""
    isolate_documents: Annotated[bool, Added(2)] = False
    """CausalLM only: in packed text, each document attends only to itself, and its positions start at 0."""
    shuffle: bool = True
    """Whether each epoch has an order of its own, which follows from the seed."""
    workers: Annotated[int, Field(ge=0, le=64)] = 2
    """Threads per rank that prepare batches ahead of the step."""


class LossScale(ApiModel):
    """Dynamic loss scaling, for fp16. A step whose gradients overflow is skipped on all ranks."""

    initial: Positive = 65536
    """The scale of the first step."""
    min: Positive = 1
    """The lowest scale. A streak of overflows at this scale fails the job as Diverged."""
    max: Positive = 4294967296
    """The highest scale."""
    growth_factor: Annotated[float, Field(ge=1)] = 2
    """What the scale is multiplied by after growthInterval steps without an overflow."""
    backoff_factor: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """What the scale is multiplied by after an overflow."""
    growth_interval: Count = 1000
    """Steps without an overflow before the scale grows."""
    hysteresis: Count = 2
    """The scale falls at this many overflows since it last grew, and at each one after that."""

    rules = (
        Rule(
            "(has(self.min) ? self.min : 1.0) <= (has(self.initial) ? self.initial : 65536.0) && "
            "(has(self.initial) ? self.initial : 65536.0) <= (has(self.max) ? self.max : 4294967296.0)",
            "initial (65536 if left out) must lie between min and max",
        ),
    )


class Optimizer(ApiModel):
    """How gradients become updates."""

    name: Literal["AdamW", "SGD"] = "AdamW"
    """AdamW, or plain SGD."""
    learning_rate: Positive = 3e-4
    """The peak of the schedule."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.1
    """Applies to matrices and embeddings, and not to biases or normalisation weights."""
    betas: Annotated[list[Beta], Field(min_length=2, max_length=2)] = Field(default=[0.9, 0.95])
    """AdamW only: the decay rates of its two moments."""
    clip_norm: Annotated[float, Field(ge=0)] = 1.0
    """Scale the whole gradient down to this norm. 0 turns clipping off."""

    rules = (Rule("!has(self.betas) || !has(self.name) || self.name == 'AdamW'", "betas are for AdamW", ".betas"),)


class Schedule(ApiModel):
    """The learning rate at each step."""

    name: Literal["WarmupDecay", "Cosine", "Constant", "WarmupStableDecay"] = "WarmupDecay"
    """After the warm-up: fall to 0 in a line, fall along a cosine, stay, or stay and fall over the last tenth."""
    warmup_steps: CountOrZero = 0
    """Steps over which the rate rises from 0."""


class Zero(ApiModel):
    """What DeepSpeed ZeRO splits between the ranks."""

    stage: Annotated[int, Field(ge=0, le=3)] = 2
    """0 splits nothing, 1 the optimizer's state, 2 the gradients too, and 3 the parameters too."""
    offload_optimizer: bool = False
    """Keep the optimizer's state in host memory, and update it there. Needs stage 1 or higher."""
    offload_parameters: bool = False
    """Keep the parameters in host memory. Needs stage 3."""

    rules = (
        Rule(
            "!has(self.offloadOptimizer) || !self.offloadOptimizer || !has(self.stage) || self.stage > 0",
            "offloadOptimizer needs stage 1 or higher",
            ".offloadOptimizer",
        ),
    )


class Compile(ApiModel):
    """Compile each block of the model with torch.compile, and keep the result on the checkpoint volume."""

    backend: Text = "inductor"
    """A torch.compile backend. inductor needs a C++ compiler in the image."""


class Evaluation(ApiModel):
    """With data.eval, the model is evaluated at the end, and as often as is asked here."""

    every_steps: Count | None = None
    """Evaluate at every multiple of this step count."""
    samples: Count | None = None
    """Use only this many samples, from the start of the set."""
    token_ranges: Annotated[dict[str, TokenRange], Field(max_length=32)] = Field(default_factory=dict)
    """Also measure accuracy on the tokens whose ids lie in each named range, as [first, last + 1]."""

    rules = (
        Rule(
            "!has(self.tokenRanges) || self.tokenRanges.all(k, "
            "size(self.tokenRanges[k]) != 2 || self.tokenRanges[k][0] < self.tokenRanges[k][1])",
            "a token range is [first, last + 1], so its second number must be the larger",
            ".tokenRanges",
        ),
    )


class Logging(ApiModel):
    """What goes to the pod's log, metrics.jsonl and the trackers."""

    every_steps: Count = 10
    """Log the averages of this many steps."""
    trackers: Annotated[list[Literal["tensorboard", "wandb"]], Field(max_length=2)] = Field(default_factory=list)
    """tensorboard writes to the volume. wandb takes WANDB_API_KEY and its other settings from env."""
    weight_norm: bool = False
    """Also log the norm of the trained weights."""
    artifacts: bool = False
    """Upload each checkpoint to Weights & Biases."""

    rules = (
        Rule(
            "!has(self.artifacts) || !self.artifacts || (has(self.trackers) && 'wandb' in self.trackers)",
            "artifacts needs wandb among the trackers",
            ".artifacts",
        ),
    )


class Profile(ApiModel):
    """Write each rank's torch profiler trace to profiles/ on the volume. Steps count from the attempt's start."""

    wait: CountOrZero = 1
    """Steps to leave alone before each trace."""
    warmup: CountOrZero = 1
    """Steps with the profiler on whose events are dropped."""
    active: Count = 3
    """Steps in each trace."""
    repeat: Count = 1
    """How many traces to take."""
    stop_after: bool = False
    """End the job after the last trace, with no checkpoint and no export."""


class Trainer(ApiModel):
    """Train with the built-in DeepSpeed trainer. Set exactly one of command and trainer."""

    stores_defaults = False

    task: Literal["CausalLM", "Seq2Seq"] = "CausalLM"
    """CausalLM for decoders such as Llama and GPT-2, Seq2Seq for encoder-decoders such as T5."""
    model: Model
    lora: Lora | None = None
    data: Data
    steps: Count | None = None
    """How many updates to make. Set exactly one of steps and epochs."""
    epochs: Positive | None = None
    """How many passes over the data to make, rounded up to whole steps."""
    global_batch_size: Count = 64
    """Samples per update, at any number of nodes."""
    micro_batch_size: Count = 4
    """A rank runs at most as many tokens at once as this many of a step's longest samples have. It sets memory use and
    speed, and not the result. If left out, it is halved when a GPU runs out of memory."""
    seed: Annotated[int, Field(ge=0, le=2**32 - 1)] = 0
    """Decides new weights, the order of the data, and dropout."""
    precision: Literal["bf16", "fp16", "fp32"] | None = None
    """bf16 and fp16 keep fp32 master weights. If left out, bf16 on GPUs and fp32 on CPUs."""
    loss_scale: LossScale = Field(default_factory=LossScale)
    optimizer: Optimizer = Field(default_factory=Optimizer)
    schedule: Schedule = Field(default_factory=Schedule)
    zero: Zero = Field(default_factory=Zero)
    parallel: Parallel = Field(default_factory=Parallel)
    activation_checkpointing: bool = False
    """Compute each layer's activations again in the backward pass: far less memory for a third more work. If left out,
    it is turned on when nothing else makes the job fit in GPU memory."""
    deterministic: Annotated[bool, Added(2)] = False
    """Use only kernels that give the same bits each time, which is slower on GPUs. The job fails if one has none."""
    compile: Compile | None = None
    evaluation: Evaluation = Field(default_factory=Evaluation)
    logging: Logging = Field(default_factory=Logging)
    profile: Profile | None = None
    deepspeed: Json = Field(default_factory=dict)
    """A DeepSpeed config, "auto" included. A value that differs from a field you set above fails the job."""

    rules = (
        Rule("has(self.steps) != has(self.epochs)", "set exactly one of steps and epochs", ".steps"),
        Rule("!has(self.evaluation) || has(self.data.eval)", "evaluation needs data.eval", ".evaluation"),
        Rule(
            "!has(self.data.targetLength) || (has(self.task) && self.task == 'Seq2Seq')",
            "targetLength is for task Seq2Seq",
            ".data.targetLength",
        ),
        Rule(
            "!has(self.data.isolateDocuments) || !self.data.isolateDocuments || !has(self.task) || "
            "self.task == 'CausalLM'",
            "isolateDocuments is for task CausalLM",
            ".data.isolateDocuments",
        ),
        *PARALLEL_RULES,
        # These two hold back where the DeepSpeed config may give the rest. The trainer checks again.
        Rule(
            "!has(self.lossScale) || (has(self.precision) ? self.precision == 'fp16' : has(self.deepspeed))",
            "lossScale is for precision fp16",
            ".lossScale",
        ),
        Rule(
            "!has(self.zero) || !has(self.zero.offloadParameters) || !self.zero.offloadParameters || "
            "(has(self.zero.stage) ? self.zero.stage == 3 : has(self.deepspeed))",
            "offloadParameters needs stage 3",
            ".zero.offloadParameters",
        ),
    )
