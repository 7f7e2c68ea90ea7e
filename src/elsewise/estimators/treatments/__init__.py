"""Many arms, doses, factors, sequences and structured treatments."""
