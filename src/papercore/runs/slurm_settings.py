"""What a Slurm job asks for, and which runs share one."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from papercore.data.settings import Count, Settings, Whole
from papercore.errors import UserError
from papercore.runs.config import RunConfig
from papercore.runs.stacking import groups

GPU_SPEED_UP = 30  # over one core; a guess, which only decides how many runs share a job
PACK_MINUTES, SMALL_STACK_BYTES = 20, 4e9
OTHER_NAMES = {"memory": "mem", "cpus_per_task": "cpus", "gpus_per_node": "gpus"}


def _minutes(text: object) -> int:
    """Slurm's forms of a time limit, rounded up.

    >>> [_minutes(text) for text in ("90", "1:30", "2:00:00", "1-12", "0-03:00")]
    [90, 2, 120, 2160, 180]
    """
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", str(text).strip())):
        raise ValueError(f"{text!r:.40} is not a time; write minutes, H:MM:SS or D-HH:MM")
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    seconds = 86400 * int(match[1] or 0) + sum(p * u for p, u in zip(parts, units, strict=False))
    return -(-seconds // 60)


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("must be one line of text")
    return text


Text = Annotated[str, AfterValidator(_one_line)]


class SlurmSettings(Settings):
    account: Text | None = None
    partition: Text | None = None
    qos: Text | None = None
    constraint: Text | None = None
    wckey: Text | None = None
    time: Annotated[Count, BeforeValidator(_minutes)] = 180
    mem: Text | None = None  # by default, enough for the job's largest run
    cpus: Count | None = None
    gpus: Annotated[Whole, Field(ge=0, le=64)] | None = None
    gpu_type: Text | None = None
    gres: Text | None = None
    runs_per_job: Count | None = None
    array_size: Count | None = None  # the cluster's own limit holds too
    parallel: Count = 256  # tasks of one array at a time
    requeues: Annotated[Whole, Field(ge=0)] = 50  # after time-outs
    warning_seconds: Annotated[Count, Field(le=65_535)] = 90

    @classmethod
    def from_pairs(cls, pairs: Sequence[str]) -> Self:
        values: dict[str, str] = {}
        for pair in pairs:
            key, _, value = (part.strip() for part in pair.partition("="))
            key = key.lower().replace("-", "_")
            if not value or (key := OTHER_NAMES.get(key, key)) in values:
                raise UserError(f"--slurm {pair}: give each key once, as in --slurm time=2:00:00")
            values[key] = value
        return cls.parse(values, "--slurm")

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.gres and (self.gpus or self.gpu_type):
            raise ValueError("`gres` already says which GPUs; leave out `gpus` and `gpu_type`")
        if self.mem and not re.fullmatch(r"\d+([KMGT]B?)?", self.mem.upper()):
            raise ValueError(f"`mem` is {self.mem!r:.40}; write it like 32G or 4000M")
        return self

    @property
    def warning_lead(self) -> int:
        """Seconds from the warning to the time limit; at most half the job."""
        return min(self.warning_seconds, self.time * 30)

    def resources(self, device: str) -> str | None:
        """`gres`, the one form of asking for GPUs that every cluster knows."""
        count = (
            int(device.startswith("cuda") or bool(self.gpu_type))
            if self.gpus is None
            else self.gpus
        )
        kind = f"{self.gpu_type}:" if self.gpu_type else ""
        return self.gres or (f"gpu:{kind}{count}" if count else None)

    def workers(self, device: str, jobs: int | None) -> int | None:
        """In one job. With GPUs the default is one for each, which the job finds out."""
        return jobs or (None if self._has_gpus(device) else self.cpus or 1)

    def options(self, runs: Sequence[RunConfig], device: str, jobs: int | None) -> dict[str, Any]:
        """sbatch's options, by their long names."""
        workers = self.workers(device, jobs) or self.gpus or 1
        gigabytes = 1 + workers * max(run.memory_bytes() for run in runs) / 1e9
        options = self.model_dump(include={"account", "partition", "qos", "constraint", "wckey"})
        options |= {"job-name": "papercore", "time": self.time, "gres": self.resources(device)}
        options |= {"cpus-per-task": self.cpus or workers, "requeue": True}
        options["mem"] = self.mem or f"{int(gigabytes) + 1 + 4 * self._has_gpus(device)}G"
        return {name: value for name, value in options.items() if value is not None}

    def arrays(
        self,
        runs: Sequence[RunConfig],
        device: str,
        jobs: int | None,
        stack: int | None,
        limit: int,
    ) -> list[list[list[RunConfig]]]:
        """Arrays of jobs of runs. Short runs share a job, until it has about 20 minutes' work."""
        speed = (self.workers(device, jobs) or 1) * (GPU_SPEED_UP if self._has_gpus(device) else 1)
        room = self.runs_per_job or 60 * min(PACK_MINUTES, self.time / 2) * speed
        packs: list[list[RunConfig]] = []
        load = float("inf")
        stacked = self._has_gpus(device) and not self.runs_per_job
        for unit in _small_stacks(runs, stack) if stacked else [[run] for run in runs]:
            size = 1 if self.runs_per_job else unit[0].cost()
            if load + size > room:
                packs.append([])
                load = 0
            packs[-1] += unit
            load += size
        size = min(self.array_size or limit, limit)
        return [packs[start : start + size] for start in range(0, len(packs), size)]

    def _has_gpus(self, device: str) -> bool:
        return "gpu" in (self.resources(device) or "")


def _small_stacks(runs: Sequence[RunConfig], stack: int | None) -> list[list[RunConfig]]:
    """Runs that any GPU stacks, so that they take little longer than one; and the rest alone."""
    units = []
    for group in groups(runs):
        size = max(1, min(stack or len(group), int(SMALL_STACK_BYTES // group[0].stack_bytes())))
        units += [group[start : start + size] for start in range(0, len(group), size)]
    return units


def waves(runs: Sequence[RunConfig]) -> list[list[RunConfig]]:
    """The runs that measure no other, and then those that do."""
    split = [[run for run in runs if bool(run.parents()) == later] for later in (False, True)]
    return [wave for wave in split if wave]
