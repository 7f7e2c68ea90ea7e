"""What a graph lets data say about an intervention."""
