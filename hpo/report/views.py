"""The methods of `Study` that show it. Each loads matplotlib only when it is called.

Every plot returns its figure. Given `ax`, it draws there: one matplotlib axes for each of its panels.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hpo.report.findings import Findings
    from hpo.report.style import Where
    from hpo.study import Study


class Views:
    def _findings(self, first: int | None = None) -> "Findings":
        from hpo.report.findings import Findings

        return Findings(cast("Study", self), first)

    def plot_posterior(
        self, params: str | Sequence[str] | None = None, *, first: int | None = None, ax: "Where" = None
    ) -> "Figure":
        """The model along each of `params`, over its expected improvement. `first=n` knows only n trials."""
        from hpo.report import landscape

        return landscape.posterior(self._findings(first), params, ax)

    def plot_contour(self, x: str | None = None, y: str | None = None, *, ax: "Where" = None) -> "Figure":
        """The predicted score across two parameters: by default, the two that matter most."""
        from hpo.report import landscape

        return landscape.contour(self._findings(), x, y, ax)
