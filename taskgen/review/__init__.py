"""`tasks review`: a person looks at each task, and accepts, rejects or corrects it."""

from pathlib import Path

from projections.web.server import serve
from taskgen.review.desk import open_desk
from taskgen.review.pages import review_site


def review_tasks(folder: Path, port: int) -> int:
    with open_desk(folder) as desk:
        serve(review_site(desk), port)
        states = list(desk.states.values())
    print(", ".join(f"{states.count(state)} {state}" for state in ("accepted", "rejected", "waiting")) + ".")
    return 0
