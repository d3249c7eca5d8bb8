"""The rows of Batsim's `out_jobs.csv`."""

from collections.abc import Mapping
from math import inf

from fallow.formats.safe_csv import cell
from fallow.model.jobs import COMPLETED, LoggedJob, Run
from fallow.model.power_record import PowerRecord

JOB_COLUMNS = (
    "job_id,workload_name,profile,submission_time,requested_number_of_resources,requested_time,success,final_state,"
    "starting_time,execution_time,finish_time,waiting_time,turnaround_time,stretch,allocated_resources,"
    "consumed_energy,metadata"
)


def job_line(run: Run, power: PowerRecord | None, metadata: Mapping[str, str]) -> str:
    job, run_s, turnaround_s = run.job, run.end_s - run.start_s, run.end_s - run.job.submit_s
    energy = "-1" if power is None else f"{power.energy_j(run):.6f}"
    return (
        f"{_request(job, run.lost_attempt)},"
        f"{run.state == COMPLETED:d},{run.state},{run.start_s:.6f},{run_s:.6f},{run.end_s:.6f},"
        f"{run.start_s - job.submit_s:.6f},{turnaround_s:.6f},{turnaround_s / (run_s or 1e-5):.6f},"
        f"{run.cores},{energy},{cell(metadata[job.id]) if job.id in metadata else ''}\n"
    )


def rejected_line(job: LoggedJob, metadata: Mapping[str, str]) -> str:
    return f"{_request(job)},0,REJECTED,,,,,,,,-1,{cell(metadata.get(job.id, ''))}\n"


def _request(job: LoggedJob, lost_attempt: int = 0) -> str:
    job_id, workload = f"{job.id}#{lost_attempt}" if lost_attempt else job.id, "w0"
    if not job_id.isdigit():
        # Only a job that an external scheduler registered is of another workload.
        prefix, _, own = job_id.partition("!")
        job_id, workload = (cell(own), cell(prefix)) if own and job.profile else (cell(job_id), workload)
    return (
        f"{job_id},{workload},{cell(job.profile) if job.profile else 'delay'},"
        f"{job.submit_s:.6f},{job.cores},{job.requested_s if job.requested_s < inf else -1:.6f}"
    )
