"""Which tests run when. Each entry is the start of a test's name and arguments."""

# What scripts/test runs. `scripts/test --slow` runs the rest of these beds.
QUICK = {
    "4.1 unit": ["cmocka"],
    "4.1 host": [
        "all_checks_pass",
        "messages_move_while",
        "an_epoch_ends",
        "the_manual",
        "xyz_runs_only",
    ],
    "4.1 soft": ["all_checks_pass_on", "an_epoch_ends", "drawn_accesses"],
}


# What runs in the slow beds without --full. A bed that is not listed runs all that it has.
SAMPLES = {
    "4.1 guest": [
        "verbs_behave_alike",
        "an_epoch_ends",
        "messages_move_while",
        "all_checks_pass mtl",
        "a_short_message_is_one_work_request btl",
        "a_buffer_is_registered_once btl",
        "the_soft_limit_on_locked_memory_is_raised",
    ],
    "4.1 two-guests": [
        "all_checks_pass_on_iwarp_with_no_parameter",
        "a_job_survives_losing_rails",
        "a_peer_that_never_answers",
        "broadcasts_cross_a_wire",
        "outside_sample_passes",
        "xyz_info_checks_two_nodes",
    ],
    "4.1 install": ["the_readme_works", "configure_says_what_to_do", "the_benchmark_writes"],
    "4.1 kernel-one": ["requests_are_served", "killed_ranks_leave_nothing"],
    "4.1 kernel-pair": ["all_checks_pass_for_a_plain_user"],
    "5.0 host": [
        "all_checks_pass",
        "a_component_that_a_named_pml",
        "a_full_store_grows",
        "a_message_may_come_before",
        "a_random_program",
        "reports_and_traces_survive mtl",
        "the_summary_has_the_totals",
        "a_rank_that_is_told_not_to_yield",
        "a_receive_may_be_freed",
        "an_earlier_search_path",
        "an_intercommunicator_from_groups",
        "an_unknown_name_gets_one_warning_with_the_nearest btl",
        "the_btl_needs_nothing",
        "the_mtl_says_what_to_add",
        "xyz_info_passes_under",
        "gpu_buffers",
        "ob1_writes_nothing_past",
        "one_sided_works",
        "ranks_share_memory_with_their_own mtl user,",
        "sessions_and_partitions",
        "spawned_jobs",
        "a_program_runs_across_simulated_nodes []",
        "an_epoch_ends",
        "survivors_shrink",
        "messages_move_while",
        "threads_share",
        "the_manual",
        "xyz_info_finds",
        "xyz_runs_only_as_named",
    ],
    "5.0 soft": [
        "survivors_shrink",
        "addresses_are_found",
        "broadcasts_on_eight_nodes",
        "drawn_accesses_are_right_despite_faults mtl srq",
    ],
    "5.0 install": ["configure_says_what_to_do"],
    "5.0 guest": ["all_checks_pass mtl"],
    "5.0 two-guests": ["xyz_info_checks_two_nodes", "survivors_shrink"],
}
