"""What agents may do unasked: permissions, autonomy, ceilings, and the decision."""
