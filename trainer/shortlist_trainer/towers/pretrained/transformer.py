"""Any text encoder that transformers can load, pooled as its own configuration says."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import torch
import transformers
from tokenizers import Regex, Tokenizer, normalizers
from torch import Tensor, nn

from shortlist_core.data.examples import Examples
from shortlist_core.errors import InputError, ModelError
from shortlist_core.format.schema import Layer, Preprocessing, TowerSettings
from shortlist_core.inputs.tokens import TokenPreprocessor
from shortlist_core.system.progress import note
from shortlist_trainer.plan import TowerPlan
from shortlist_trainer.towers.base import Tower
from shortlist_trainer.towers.pretrained.hub import Source, config_json, loading, source_of, split_revision
from shortlist_trainer.towers.pretrained.sentence import (
    Modules,
    expects_e5_prompt,
    read_modules,
    refuse,
    warn_of_unused_prompts,
)


def _weighted_sum(tokens: Tensor, weights: Tensor) -> Tensor:
    return (tokens * weights).sum(1)


def _weighted_mean(tokens: Tensor, weights: Tensor) -> Tensor:
    return _weighted_sum(tokens, weights) / weights.sum(1).clamp(min=1)


def _first(tokens: Tensor, mask: Tensor) -> Tensor:
    return tokens.gather(1, mask.argmax(1, True).expand(-1, 1, tokens.shape[2]))[:, 0]


# The mask is [rows, tokens, 1], and is 0 on the padding at the right and on a prompt that is not pooled,
# which can leave no token. The order is that of concatenation.
POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": _first,
    "max": lambda tokens, mask: (tokens * mask + (mask - 1) * 1e4).amax(1),
    "mean": _weighted_mean,
    "mean_sqrt_len_tokens": lambda tokens, mask: (
        _weighted_sum(tokens, mask) / mask.sum(1).clamp(min=1).sqrt()
    ),
    "weightedmean": lambda tokens, mask: _weighted_mean(tokens, mask * torch.ones_like(mask).cumsum(1)),
    "lasttoken": lambda tokens, mask: _weighted_sum(tokens, mask * (mask.cumsum(1) == mask.sum(1, True))),
}


def pooling_modes(config: dict[str, Any]) -> list[str]:
    """The modes that a pooling configuration names, as a list or as one flag each."""
    named = config.get("pooling_mode") or [
        mode
        for mode in POOLINGS
        if any(config.get(f"pooling_mode_{mode}{suffix}") for suffix in ("", "_token", "_tokens"))
    ]
    modes = [named] if isinstance(named, str) else list(named)
    if unknown := set(modes) - set(POOLINGS):
        raise ModelError(f"the encoder's pooling {unknown.pop()!r} is not one of {', '.join(POOLINGS)}")
    return modes or ["mean"]


DEFAULT_MAX_TOKENS = 512
NO_LIMIT = 1 << 20
E5_PROMPT = "query: "
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_VOCABULARY_FILES = ("*vocab*", "tokenizer*", "merges.txt", "*.model", "*.codes")


class _Layer(nn.Module):
    """Its weights have the names of a Dense module's."""

    def __init__(self, settings: Layer, width: int) -> None:
        super().__init__()
        self.kind, self.width = settings.kind, min(width, settings.width or width)
        if self.kind == "dense":
            assert settings.width and settings.activation
            self.linear, self.width = nn.Linear(width, settings.width, bool(settings.bias)), settings.width
            self.activation = getattr(nn, settings.activation)()

    def forward(self, features: Tensor) -> Tensor:
        if self.kind == "dense":
            return self.activation(self.linear(features))
        return nn.functional.normalize(features) if self.kind == "normalize" else features[:, : self.width]


class TransformerTower(Tower):
    def __init__(self, settings: TowerSettings, preprocessor: Any, backbone: Any = None) -> None:
        super().__init__(settings, preprocessor)
        if backbone is None:
            config = transformers.AutoConfig.for_model(**settings.config)
            backbone = _auto_class(config).from_config(config, dtype=torch.float32)
        if getattr(backbone, "pooler", None) is not None:
            backbone.pooler = None  # BERT's next-sentence layer is never read
        self.backbone, self.dimension = backbone, backbone.config.hidden_size * len(settings.pooling)
        self.layers = nn.Sequential()
        for stored in settings.layers or ():
            self.layers.append(layer := _Layer(Layer(**stored), self.dimension))
            self.dimension = layer.width

    def vocabulary(self) -> list[torch.nn.Parameter]:
        return [*self.backbone.get_input_embeddings().parameters()]

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        tokens = self.backbone(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = attention_mask[:, :, None].to(tokens.dtype)
        if self.settings.unpooled_tokens:
            mask = mask * (attention_mask.cumsum(1) > self.settings.unpooled_tokens)[:, :, None]
        features = torch.cat([POOLINGS[mode](tokens, mask) for mode in self.settings.pooling], 1)
        return nn.functional.normalize(features) if self.settings.normalize else self.layers(features)

    @classmethod
    def create(cls, plan: TowerPlan, examples: Examples) -> Self:
        with loading(name := plan.name):
            source = source_of(*split_revision(name))
            modules = read_modules(source)
            backbone = _pretrained_backbone(source, modules.folder)
            tokenizer = _pretrained_tokenizer(source, modules)
            if not modules.prompt and expects_e5_prompt(source.name):
                _add_e5_prompt(modules, tokenizer.backend_tokenizer)
            preprocessor = _preprocessor(name, tokenizer, modules, _positions(backbone), plan.max_tokens)
            if examples.fields:
                for_records = replace(preprocessor.settings, fields=list(examples.fields))
                preprocessor = TokenPreprocessor(for_records, preprocessor.tokenizer)
            prompt_tokens = _prompt_tokens(name, preprocessor, tokenizer.all_special_ids)
            only_normalizes = all(layer.kind == "normalize" for layer in modules.layers)
            settings = TowerSettings(
                "transformer",
                source.name,
                revision=source.commit,
                config=config_json(backbone.config),
                pooling=pooling_modes(modules.pooling),
                normalize=only_normalizes and bool(modules.layers),
                unpooled_tokens=None if modules.pooling.get("include_prompt", True) else prompt_tokens,
                layers=None if only_normalizes else [layer.stored() for layer in modules.layers],
            )
            tower = cls(settings, preprocessor, backbone)
        for place, weights in modules.weights.items():
            try:
                tower.layers[place].load_state_dict(weights)
            except RuntimeError as error:
                cause = " ".join(str(error).split("\n")[1:]).strip()
                raise ModelError(
                    f"the encoder {name!r} has a Dense module that does not fit: {cause}"
                ) from error
        warn_of_unused_prompts(source.name, modules, () if examples.fields else examples.inputs)
        return tower


def _pretrained_backbone(source: Source, subfolder: str) -> Any:
    if source.file(subfolder, "adapter_config.json"):
        raise ModelError(f"the encoder {source.name!r} has a PEFT adapter; merge it into the weights first")
    folder = source.folder(subfolder, "config.json")
    architecture = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    source.weights(subfolder)
    backbone = _auto_class(architecture).from_pretrained(folder, dtype=torch.float32, trust_remote_code=False)
    if backbone.main_input_name != "input_ids":
        raise ModelError(f"the encoder {source.name!r} does not read text")
    backbone.config.use_cache = False
    return backbone


def _pretrained_tokenizer(source: Source, modules: Modules) -> Any:
    files = *_TOKENIZER_FILES, *source.listed(modules.folder, *_VOCABULARY_FILES)
    folder = source.folder(modules.folder, *files)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    # Without its files, transformers builds a tokenizer that knows only the special tokens.
    names = dict.fromkeys(("tokenizer.json", *tokenizer.vocab_files_names.values()))
    if not [name for name in names if source.file(modules.folder, name)]:
        raise ModelError(f"the encoder {source.name!r} lacks its tokenizer: it has no {' or '.join(names)}")
    if modules.stated and tokenizer.truncation_side != "right":
        refuse(source, f"sets truncation_side to {tokenizer.truncation_side!r}")
    return tokenizer


def _add_e5_prompt(modules: Modules, tokenizer: Tokenizer) -> None:
    """The tokenizer drops it again before a text's own, so callers of the graph get the same tokens."""
    modules.prompt = E5_PROMPT
    once = normalizers.Replace(Regex(rf"\A{E5_PROMPT}(?=(query|passage):)"), "")
    tokenizer.normalizer = (
        normalizers.Sequence([once, tokenizer.normalizer]) if tokenizer.normalizer else once
    )
    note(f"Prompt: {E5_PROMPT!r}, as E5 expects, before each text that does not start with it")


def _preprocessor(
    name: str, tokenizer: Any, modules: Modules, positions: int, max_tokens: int | None
) -> TokenPreprocessor:
    longest = min(max(tokenizer.model_max_length, modules.max_tokens or 0), positions)
    if max_tokens and max_tokens > longest:
        raise InputError(f"max_tokens is {max_tokens:,}, but {name!r} reads at most {longest:,}")
    # Newer sentence-transformers models state their length in the tokenizer alone.
    native = modules.max_tokens or (longest if modules.stated and longest < NO_LIMIT else DEFAULT_MAX_TOKENS)
    settings = Preprocessing(
        "tokens",
        max_tokens=max_tokens or min(longest, native),
        pad_id=tokenizer.pad_token_id or 0,
        lowercase=modules.lowercase,
        prompt=modules.prompt,
    )
    return TokenPreprocessor(settings, Tokenizer.from_str(tokenizer.backend_tokenizer.to_str()))


def _prompt_tokens(name: str, preprocessor: TokenPreprocessor, special_ids: list[int]) -> int | None:
    """Counted as sentence-transformers does: the prompt on its own, less a special token at its end."""
    if not preprocessor.settings.prompt:
        return None
    ids = preprocessor.encoded("").ids
    if len(ids) >= preprocessor.max_tokens:
        raise InputError(
            f"max_tokens is {preprocessor.max_tokens:,}, and the prompt of {name!r} leaves none for the text"
        )
    return len(ids) - (ids[-1] in special_ids) if ids else None


def _auto_class(config: Any) -> Any:
    """The class that loads the model, or only the encoder of an encoder-decoder such as T5."""
    has_text_encoder = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
    return transformers.AutoModelForTextEncoding if has_text_encoder else transformers.AutoModel


def _positions(backbone: Any) -> int:
    """The longest sequence that the position embeddings allow. RoBERTa's start after its padding id."""
    table = getattr(getattr(backbone, "embeddings", None), "position_embeddings", None)
    padding_id = getattr(table, "padding_idx", None)
    positions = getattr(backbone.config, "max_position_embeddings", 0)
    return positions - (0 if padding_id is None else padding_id + 1) if positions > 0 else NO_LIMIT
