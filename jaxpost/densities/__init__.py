"""What g and h can be, and what a posterior offers."""
