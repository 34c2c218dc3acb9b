"""`tilelang.PassConfigKey`. Only the Ascend switches, fast math and the guard on elements have an effect."""

import enum

# Most keys are their own name in lower case: `TL_ENABLE_FAST_MATH` is "tl.enable_fast_math".
_REGULAR = {
    "tl": """
        ascend_auto_sync ascend_memory_planning ascend_auto_cv_combine enable_fast_math disable_fast_math
        enable_auto_schedule
        ast_print_enable config_index_bitwidth debug_merge_shared_memory_allocations device_compile_flags
        disable_buffer_init_check disable_data_race_check disable_dynamic_tail_split disable_loop_unswitching
        disable_out_of_bound_warning disable_prelower_semantic_check disable_shared_memory_reuse disable_shuffle_elect
        disable_thread_storage_sync disable_tma_lower disable_vectorize_256 disable_warp_specialized disable_wgmma
        dynamic_alignment emit_line_directives enable_aggressive_shared_memory_merge enable_async_copy enable_dump_ir
        enable_lower_ldgstg enable_lower_ldgstg_predicated enable_reducer_plan_verbose enable_vectorize_planner_verbose
        force_let_inline if_stmt_binding_inline_replayable_binds layout_cost_model layout_visualization_enable
        layout_visualization_formats loop_unswitching_allow_non_trivial_else pass_profile pass_profile_threshold_ms
        ptxas_register_usage_level reducer_force_baseline storage_rewrite_detect_inplace
    """,
    "tir": """
        add_lower_pass disable_storage_rewrite disable_vectorize enable_debug merge_static_smem noalias use_async_copy
    """,
    "cuda": "kernels_output_dir",
}
_IRREGULAR = {
    "TL_ASCEND_AUTO_CV_SYNC": "tl.ascend_auto_cross_core_sync",
    "TL_DISABLE_SAFE_MEMORY_ACCESS": "tl.disable_safe_memory_legalize",
    "TL_DUMP_IR_DIR": "tl.dump_ir_path",
    "TL_SIMPLIFY": "tl.Simplify",
    "TL_SIMPLIFY_ENABLE_LET_INLINE": "enable_simplify_let_inline",
    "TIR_DISABLE_CSE": "tir.disable_cse_tir",
    "TIR_ENABLE_EQUIV_TERMS_IN_CSE": "tir.enable_equiv_terms_in_cse_tir",
    "TIR_SIMPLIFY": "tir.Simplify",
}
# These go in the dict that is the value of "tl.Simplify".
_OF_SIMPLIFY = """
    apply_constraints_to_boolean_branches convert_boolean_to_and_of_ors propagate_knowns_to_prove_conditional
    propagate_knowns_to_simplify_expressions transitively_prove_inequalities
"""

_KEYS = {f"{kind}_{key}".upper(): f"{kind}.{key}" for kind, keys in _REGULAR.items() for key in keys.split()}
_KEYS |= _IRREGULAR | {f"TL_SIMPLIFY_{key.upper()}": key for key in _OF_SIMPLIFY.split()}

PassConfigKey = enum.Enum("PassConfigKey", _KEYS, type=str, module=__name__)  # type: ignore[misc]
