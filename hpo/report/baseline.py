"""The comparison with the baseline, and what one retraining will show, in words."""

from hpo.analysis.snapshot import Best
from hpo.report.words import count, short
from hpo.search.model.fresh import Comparison, Conclusion


def verdict(best: Best, result: Comparison) -> str:
    baseline = f"the baseline (trial {result.number})"
    if result.outcome is Conclusion.UNKNOWN:
        return f"Nothing can be said of {baseline}: its run did not finish."
    if best.number == result.number and not result.seeds:
        return f"The search found nothing better than {baseline}."
    gain = f"{result.gain:.3g}"
    if result.interval:
        gain += f" (90% interval {result.interval[0]:.3g} to {result.interval[1]:.3g})"
    runs = f"on {count(result.seeds, 'fresh seed')} each" if result.seeds else "on one seed each"
    measured = f"the gain over its {short(result.score)} is {gain}, {runs}"
    match result.outcome:
        case Conclusion.BETTER:
            return f"The search beat {baseline}: {measured}."
        case Conclusion.WITHIN_NOISE:
            return f"The difference from {baseline} is within the noise: {measured}."
        case Conclusion.UNCONFIRMED:
            return f"It is ahead of {baseline}, perhaps by luck: {measured}. confirm=3 would measure the noise."
    return f"The search did not beat {baseline}: {measured}."


def retraining(spread: float) -> str:
    if not spread:
        return "Every fresh seed gave the same score."
    return f"One retraining varies by about {spread:.2g}, the standard deviation of its runs on fresh seeds."
