from .analysis import analyze as analyze
from .cluster import connect as connect
from .prediction import predict as predict
