package confattr

import (
	"slices"
	"strings"
)

// dropped is names, separated by blanks, that OpenPBS, PBS Professional or
// Torque have and that are not stored here, with the reason that users get.
type dropped struct{ reason, names string }

func reasonFor(groups []dropped, name string) string {
	for _, group := range groups {
		if slices.Contains(strings.Fields(group.names), name) {
			return group.reason
		}
	}
	return ""
}

const (
	noCheckpoints = "checkpoints are set up in pbsmom.toml, and asked for with qsub -c"
	noLicences    = "peerbatch needs no licence"
	noPower       = "nodes are not provisioned or powered up and down"
	noHooks       = "there are no Python hooks"
	noPartitions  = "one scheduler serves the whole cluster"
	noLogSettings = "the daemons' logs are not set through qmgr"
	noPolling     = "the daemons react to events, and need no intervals, time-outs or thread counts"
	ownOrder      = "feedback levels and queue Priority order and suspend jobs; see \"list sched\""
)

func droppedFromRules() []dropped {
	return []dropped{
		{"there are no placement sets; a job can ask for place=group=RESOURCE", "node_group_enable node_group_key"},
		{"a job must pass every enabled access list", "acl_logic_or"},
		{"acl_groups looks at the group that a job runs under, which -W group_list picks", "acl_group_sloppy"},
		{"job types cannot be restricted", "disallowed_types"},
		{noPartitions, "partition"},
	}
}

func droppedFromServer() []dropped {
	return append(droppedFromRules(), []dropped{
		{ownOrder, "job_sort_formula eligible_time_enable clear_topjob_estimates_enable est_start_time_freq resources_cost system_cost"},
		{"a job starts again only when its earlier run has certainly ended", "automatic_requeue_exit_code"},
		{"a degraded reservation is tried again every reserve_retry_time", "reserve_retry_init reserve_retry_cutoff"},
		{"a reservation's jobs are stopped at its end, and get their kill delay", "resv_post_processing_time"},
		{noLicences, "pbs_license_info pbs_license_file_location pbs_license_min pbs_license_max pbs_license_linger_time"},
		{noLogSettings, `log_events log_level log_file_max_size log_file_roll_depth log_keep_days record_job_info record_job_script
			job_log_file_max_size job_log_file_roll_depth job_log_keep_days`},
		{"accounting files are kept until you remove them", "accounting_keep_days"},
		{"a user has the same name on every host, and a host gets its rights when it joins the cluster", `flatuid submit_hosts
			allow_node_submit node_submit_exceptions allow_proxy_user disable_server_id_check acl_host_moms_enable
			single_signon_password_enable owner_purge acl_krb_realm_enable acl_krb_realms acl_krb_submit_realms
			cred_renew_enable cred_renew_tool cred_renew_period cred_renew_cache_period`},
		{"job numbers never wrap", "max_job_sequence_id"},
		{"a job id always ends in the cluster's name", "display_job_server_suffix job_suffix_alias server_name alias_server_name"},
		{noPower, "max_concurrent_provision power_provisioning"},
		{noHooks, "python_restart_max_hooks python_restart_max_objects python_restart_min_interval python_gc_min_interval sync_mom_hookfiles_timeout"},
		{noCheckpoints, "checkpoint_dir checkpoint_defaults"},
		{"set kill_delay on each queue", "kill_delay"},
		{"an array takes its own limit, as in qsub -J 1-100%10", "max_slot_limit"},
		{"mail has a fixed form, and follows each job's -m", "mail_subject_fmt mail_body_fmt email_batch_seconds no_mail_force mail_uid"},
		{"a suspended job frees its CPUs and keeps everything else", "restrict_res_to_release_on_suspend"},
		{"each node reports its own CPUs and GPUs", "auto_node_np auto_node_gpu np_default default_gpu_mode node_suffix"},
		{"qdel takes no default arguments", "default_qdel_arguments"},
		{noPolling, `scheduler_iteration resend_term_delay job_requeue_timeout rpp_retry rpp_highwater rpp_max_pkt_check
			node_check_rate node_ping_rate tcp_timeout tcp_incoming_timeout job_stat_rate poll_jobs mom_job_sync
			job_start_timeout job_force_cancel_time job_sync_timeout job_full_report_time min_threads max_threads
			thread_idle_seconds clone_batch_size clone_batch_delay lock_file lock_file_update_time lock_file_check_time
			timeout_for_job_delete timeout_for_job_requeue idle_slot_limit job_nanny pass_cpuclock`},
		{"this Torque option has no counterpart", `default_node node_pack moab_array_compatible nppcu down_on_error note_append_on_error
			copy_on_rerun cray_enabled use_jobs_subdirs legacy_vmem dont_write_nodes_file job_exclusive_on_use
			ghost_array_recovery cgroup_per_task exit_code_canceled_job interactive_jobs_can_roam extra_resc
			disable_automatic_requeue credential_lifetime job_must_report sched_version`},
		{"set mailer to the program", "sendmail_path"},
		{"limits always count each subjob as a job", "elim_on_subjobs"},
	}...)
}

func droppedFromQueue() []dropped {
	return append(droppedFromRules(), []dropped{
		{noCheckpoints, "checkpoint_min checkpoint_dir checkpoint_defaults"},
		{"the server's job_history_duration applies to all queues", "keep_completed"},
		{"routing is tried again whenever a destination may have room", "route_retry_time alt_router"},
		{"this Torque option has no counterpart", `is_transit max_report rendezvous_retry features_required
			required_login_property restartable ghost_queue req_information_max req_information_min req_information_default`},
	}...)
}

func droppedFromSched() []dropped {
	return []dropped{
		{ownOrder, `preempt_prio preempt_sort job_sort_formula_threshold opt_backfill_fuzzy
			sched_preempt_enforce_resumption preempt_targets_enable`},
		{"set sched policy = fcfs keeps to the order of arrival, and easy backfills around it", "strict_ordering backfill by_queue round_robin"},
		{"express queues always preempt, and set sched suspension says whether short jobs do", "preemptive_sched"},
		{"set sched ageing says when a waiting job goes first", "help_starving_jobs max_starve"},
		{ownOrder, "job_sort_key job_sort_formula"},
		{"there are no placement sets", "do_not_span_psets only_explicit_psets"},
		{noPolling, `scheduler_iteration sched_cycle_length throughput_mode job_run_wait attr_update_period
			server_dyn_res_alarm`},
		{noLogSettings, "log_events sched_log"},
		{noPartitions, "partition sched_host sched_port sched_priv sched_user state comment"},
		{"scheduling is switched on the server: set server scheduling", "scheduling"},
	}
}

func droppedFromNode() []dropped {
	return []dropped{
		{"it lists the reservations that have begun on the node", "resv"},
		{noLicences, "license license_info lictype"},
		{noPartitions, "partition"},
		{noPower, `provision_enable current_aoe current_eoe power_provisioning poweroff_eligible power_state ttl
			requestid vnode_pool`},
		{"the node's pbsmom reports this or does without it", `port ntype pcpus containment pbs_version status gpu_status mic_status mics
			mom_service_port mom_manager_port in_multivnode_host last_state_change_time last_used_time
			maintenance_jobs topology_info server_instance_id num_node_boards numa_board_str numa_gpu_node_str
			total_sockets total_numa_nodes total_cores total_threads
			dedicated_sockets dedicated_numa_nodes dedicated_cores dedicated_threads`},
		{"limits belong to queues and the server; a node is limited by resources_available", `max_running max_user_run
			max_group_run no_multinode_jobs acl`},
	}
}

func droppedResources() []dropped {
	return []dropped{
		{noPower, "aoe eoe"},
		{ownOrder, "preempt_targets"},
		{"use ncpus, ngpus or a resource of your own", "procs procct gpus neednodes feature ppn"},
		{"there is no such built-in resource; \"create resource\" can define it", `accelerator accelerator_memory
			accelerator_model naccelerators hbmem nchunk vntype exec_vnode start_time cpupercent energy mppe mppt
			mppwidth mppdepth mppnppn mppmem mppnodes mpplabels mpphost mpparch opsys other ddisk gres qos
			naccesspolicy advres epilogue prologue mics`},
	}
}
