from relight.sampling_params import PoolingParams

__all__ = ["PoolingParams"]
