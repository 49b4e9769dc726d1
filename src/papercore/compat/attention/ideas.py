"""Where a user's own masks, optimisers and data sets enter the figures and the verdicts."""

from dataclasses import replace

from papercore.analysis.claims import Claim
from papercore.attention.config import AttentionConfig
from papercore.attention.parameters import Parameters
from papercore.compat.attention.claims import TOPK_LEARNS_FASTER
from papercore.compat.ideas import about_an_idea
from papercore.data.own_code import is_own, short_name


def idea_claims(parameters: Parameters) -> dict[str, tuple[Claim, list[AttentionConfig]]]:
    """Each idea's speed-up over full attention, by the rule of the paper's own claim."""
    claims: dict[str, tuple[Claim, list[AttentionConfig]]] = {}
    named = [*parameters.masks, *(value for v in parameters.variants for value in v.values())]
    if not any(map(is_own, [*named, parameters.model_dump()["optimizer"]])):
        return claims
    plain = parameters.model_copy(update={"masks": ["full"], "variants": []})
    if is_own(plain.optimizer):  # type: ignore[attr-defined]
        plain = plain.model_copy(update={"optimizer": None})
    for task in parameters.tasks:
        runs = parameters.runs(task)
        count = len(runs) // len(parameters.seeds)
        variants = [runs[index::count] for index in range(count)]
        for variant in (v for v in variants if v[0].mask == "full" or is_own(v[0].mask)):
            if not variant[0].own_code:
                continue
            name = "+".join(short_name(str(code)) for code in variant[0].own_code.values())
            claim = about_an_idea(
                TOPK_LEARNS_FASTER,
                name,
                statement=f"{name} learns in fewer epochs than the paper's full attention.",
                effect=f"Epochs to 95% training accuracy, full ÷ {name},",
            )
            while (id := claim.id_for(task, parameters.tasks)) in claims:  # other settings of it
                claim = replace(claim, id=f"{claim.id}+")
            claims[id] = claim, plain.runs(task) + variant
    return claims
