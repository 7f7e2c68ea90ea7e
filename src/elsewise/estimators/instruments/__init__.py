"""Effects under hidden confounding, from instruments."""
