"""Reading the audit trail: verifying it, and writing it out."""
