"""Towers turn preprocessed inputs into feature vectors. An encoder is one of them, or two side by side."""

from pkgutil import resolve_name

from shortlist_core.data.examples import Examples
from shortlist_trainer.heads.fitting import seed_stage
from shortlist_trainer.plan import Plan, TowerPlan
from shortlist_trainer.towers.base import Encoder, Tower

# By name, because importing transformers takes seconds.
TOWERS = {
    "history": "bags.history:HistoryTower",
    "ngram": "bags.ngram:NgramTower",
    "none": "base:IdentityTower",
    "timm": "pretrained.timm_vision:TimmTower",
    "transformer": "pretrained.transformer:TransformerTower",
    "vision": "pretrained.transformers_vision:TransformersVisionTower",
}


def tower_class(kind: str) -> type[Tower]:
    return resolve_name(f"{__name__}.{TOWERS[kind]}")


def create_encoder(plan: Plan, examples: Examples) -> Encoder:
    """The plan's towers, new for these training examples."""
    classes = [tower_class(_stored_kind(tower)) for tower in plan.towers]
    seed_stage(plan.options.seed, 6)  # for the weights that do not come pretrained
    return Encoder(*(kind.create(tower, examples) for kind, tower in zip(classes, plan.towers, strict=True)))


def _stored_kind(tower: TowerPlan) -> str:
    """Only an image model's own files tell which library it is for."""
    if tower.kind != "vision":
        return tower.kind
    from shortlist_trainer.towers.pretrained.hub import is_timm_model

    return "timm" if is_timm_model(tower.name) else "vision"
