"""Everything that the node keeps in its data folder."""

from pathlib import Path
from typing import Self

from photopeak.daemon.node import disk
from photopeak.daemon.node.database import Database
from photopeak.daemon.node.jobs import Jobs
from photopeak.daemon.node.outbox import Outbox
from photopeak.daemon.node.spool import Spool
from photopeak.daemon.node.timeline import Timeline


class Store:
    def __init__(self, data_dir: Path, *, create: bool = False) -> None:
        if create:
            disk.make_folder(data_dir / "spool")
            disk.make_folder(data_dir / "outbox")
        self.database = Database(data_dir, create=create)
        self.spool = Spool(data_dir, self.database)
        self.jobs = Jobs(self.database)
        self.timeline = Timeline(self.database)
        self.outbox = Outbox(data_dir, self.database)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.database.close()
