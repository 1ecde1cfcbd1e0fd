"""Ship data: quality control, crossovers, levelling, partitions and block medians."""
