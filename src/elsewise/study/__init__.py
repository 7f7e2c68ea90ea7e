"""The main job: analyze(), its result and its report."""
