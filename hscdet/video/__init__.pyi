from .estimator import SFA as SFA
