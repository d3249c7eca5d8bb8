"""Faults that users of similar tools have reported, each with the tests that hold fallow free of it."""

import re
from collections import Counter
from pathlib import Path

# By the report's place on github.com: the kind of fault, then its tests.
REPORTS = {
    "It4innovations/hyperqueue/issues/501": (
        "preemptions count as failures until submission stops",
        "test_thirty_preemptions_in_a_row_use_no_retry_and_do_not_slow_submission",
    ),
    "Parsl/parsl/issues/1905": (
        "a job that dies piece by piece uses up retries",
        "test_tasks_signalled_two_seconds_before_their_runner_have_not_failed",
    ),
    "nextflow-io/nextflow/issues/234": (
        "a requeued job meets its replacement",
        "test_a_job_that_is_requeued_under_its_id_gives_each_task_one_result",
        "test_a_bundle_that_is_taken_away_gives_its_tasks_back",
    ),
    "facebookincubator/submitit/issues/1656": (
        "fixed margins leave a short job no time",
        "test_a_generous_limit_does_not_bar_short_tasks_from_short_jobs",
    ),
    "nextflow-io/nextflow/issues/2672": (
        "a hard kill leaves no exit record, and no retry",
        "test_jobs_killed_before_their_first_line_and_amid_a_task_cost_no_retry",
        "test_job_states",
    ),
    "It4innovations/hyperqueue/issues/248": (
        "endless jobs that no task fits",
        "test_a_task_known_to_outlast_the_longest_job_is_refused_and_nothing_is_submitted",
        "test_no_job_is_submitted_for_tasks_that_fit_no_node_and_the_status_says_so",
        "test_a_task_longer_than_any_job_fails_with_that_reason",
    ),
    "nextflow-io/nextflow/issues/970": (
        "a submission seems to fail, and was accepted",
        "test_a_job_whose_submission_seemed_to_fail_is_adopted",
        "test_a_job_whose_submission_seemed_to_fail_is_adopted_amid_a_wrappers_noise",
    ),
    "nextflow-io/nextflow/issues/1644": (
        "a live job is missing from the listing",
        "test_three_empty_listings_run_nothing_twice",
        "test_warnings_and_empty_listings_confuse_nothing_and_calls_are_few",
    ),
    "Parsl/parsl/issues/1588": (
        "a job that left the listing is believed to run for ever",
        "test_a_job_that_the_scheduler_forgets_at_once_frees_its_place",
    ),
    "Parsl/parsl/issues/2255": (
        "a job in an unknown state does not count towards the cap",
        "test_job_states",
        "test_the_cap_on_jobs_holds_whatever_state_they_are_listed_in",
    ),
    "Parsl/parsl/issues/3675": (
        "a job sent to another cluster is looked for on this one",
        "test_a_job_sent_to_another_cluster_is_found_and_cancelled_there",
    ),
    "snakemake/snakemake-executor-plugin-slurm/issues/38": (
        "the site has no accounting",
        "test_a_site_with_no_accounting_and_a_node_with_no_scratch_space",
    ),
    "facebookincubator/submitit/issues/1660": (
        "a reused id gives an older job's state",
        "test_an_older_job_with_the_same_id_says_nothing_of_the_new_one",
    ),
    "dask/dask-jobqueue/issues/594": (
        "a memory request is dropped on OAR",
        "test_a_memory_request_that_cannot_be_reserved_is_not_dropped_in_silence",
        "test_memory_and_gpus_come_with_cores",
        "test_the_users_options_are_merged_with_fallows",
    ),
    "It4innovations/hyperqueue/issues/294": (
        "each refused submission leaves a folder",
        "test_refusals_slow_submission_down_and_leave_no_folders",
    ),
    "It4innovations/hyperqueue/issues/636": (
        "an error stream fills the home folder",
        "test_a_task_and_a_prologue_that_flood_their_error_streams_fill_no_disk",
    ),
    "It4innovations/hyperqueue/issues/1059": (
        "zeros in the journal prevent a restart",
        "test_zeros_in_a_file_are_named_and_the_sound_results_are_kept",
    ),
    "It4innovations/hyperqueue/issues/764": (
        "a node with no scratch space stalls the work",
        "test_a_site_with_no_accounting_and_a_node_with_no_scratch_space",
    ),
    "It4innovations/hyperqueue/issues/791": (
        "the tool's own path breaks the job script",
        "test_runners_start_under_odd_paths_even_while_fallow_is_being_reinstalled",
    ),
    "It4innovations/hyperqueue/issues/461": (
        "a task's children outlive it",
        "test_cancel_leaves_no_child_and_resume_undoes_it",
        "test_a_task_that_is_cut_short_leaves_no_child",
    ),
    "oar-team/batsim/issues/12": (
        "jobs start before they are submitted",
        "test_jobs_given_out_of_order_never_start_before_their_submission",
        "test_jobs_on_unknown_nodes_and_impossible_times_are_counted",
    ),
    "oar-team/batsim/issues/55": (
        "the simulator cannot read what its converter writes",
        "test_a_converted_workload_gives_the_same_schedule",
        "test_a_generated_file_holds_what_the_scenario_would_draw",
        "test_every_example_runs",
    ),
    "oar-team/cigri/issues/35": (
        "the epilogue runs in the folder that it removes",
        "test_an_epilogue_may_remove_the_folder_that_the_prologue_made",
    ),
    "oar-team/cigri/issues/31": (
        "inline JSON is split at its spaces",
        "test_an_inline_description_keeps_its_spaces_quotes_and_accents",
    ),
}


def test_every_reported_fault_has_tests_that_exist():
    sources = (path.read_text() for path in Path(__file__).parents[1].rglob("test_*.py"))
    defined = Counter(name for source in sources for name in re.findall(r"(?m)^def (test_\w+)\(", source))
    assert all(tests for _, *tests in REPORTS.values())
    assert [test for _, *tests in REPORTS.values() for test in tests if not defined[test]] == []
