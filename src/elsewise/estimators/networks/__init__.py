"""Effects among linked units: confounders that the links reveal, and treatments that spill over."""
