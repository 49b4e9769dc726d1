"""Which figure shows which runs."""

from functools import partial

from papercore.double_descent.parameters import Parameters
from papercore.store.parameters import Offer


def descent_figures(settings: Parameters) -> list[Offer]:
    sizes, widths = settings.n_train, settings.widths
    figures = [
        Offer(f"transformer_dd_{kind}", kind, partial(settings.runs, widths, sizes))
        for kind in ("loss", "accuracy", "bleu", "map")
    ]
    chosen = settings.sample_widths or settings.curve_widths or widths
    swept = partial(settings.runs, chosen, settings.sample_sizes or sizes, settings.sample_seeds)
    figures.append(Offer("transformer_dd_samples", "samples", swept, bool(settings.sample_widths)))
    for width in dict.fromkeys([*settings.curve_widths, *widths]):
        runs, usual = partial(settings.runs, [width], sizes), width in settings.curve_widths
        figures.append(Offer(f"transformer_dd_training_d{width}", "training", runs, usual))
    probed = partial(settings.runs, widths, sizes[:1])
    return [*figures, Offer("probes", "probes", probed, settings.has_probes)]
