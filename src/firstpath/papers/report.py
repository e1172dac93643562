"""What both studies' pages share."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from firstpath.core.files import atomic_path
from firstpath.evaluate.page import Page
from firstpath.formats.figures import image_bytes


class Report(Page):
    """A study's page. It opens with the claims, if it judged any, and also saves each figure as a file of its own."""

    def __init__(self, folder: Path, title: str, note: str, results: Mapping[str, Any]) -> None:
        super().__init__(title)
        self._folder = folder
        (folder / "figures").mkdir(exist_ok=True)
        self.text(note)
        if not results["claims"]:
            self.text(
                "A QUICK RUN. It shows that every part works. Its networks are not trained, so it judges no claim."
            )
            return
        self.heading("The paper's claims")
        rows = [(claim["claim"], "yes" if claim["holds"] else "NO", claim["measured"]) for claim in results["claims"]]
        self.table(["Claim", "Holds", "Measured"], rows)

    def plot(self, name: str, figure: Figure, caption: str) -> None:
        self.figure(figure, caption)
        with atomic_path(self._folder / "figures" / f"{name}.png") as path:
            path.write_bytes(image_bytes(figure))

    def finish(self) -> None:
        self.write(self._folder / "report.html")
