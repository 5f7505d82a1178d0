"""Names that are known to mean the same project on the default index as anywhere else.

Any other name may be a stranger's there, so it is installed only if the user clearly gave it as a package.
"""

_NAMES = """
absl-py accelerate aiohttp albumentations altair anyio astropy attrs av beautifulsoup4 biopython bitsandbytes
black bokeh boto3 botocore catboost celery certifi cffi charset-normalizer click cloudpickle colorama coverage
cryptography cython dask datasets deepspeed diffusers dill distributed django einops evaluate fastapi filelock
flake8 flash-attn flask flax fsspec gensim geopandas gradio grpcio gymnasium h5py httpcore httpx
huggingface-hub hydra-core hypothesis idna imageio ipykernel ipython ipywidgets itsdangerous jax jaxlib jinja2
joblib jsonschema jupyter jupyterlab keras kornia librosa lightgbm lightning llvmlite lxml markupsafe
matplotlib mlflow mpi4py mpmath msgpack mypy netcdf4 networkx nltk notebook numba numexpr numpy omegaconf onnx
onnxruntime opencv-python opencv-python-headless openpyxl optuna packaging pandas peft pillow pip platformdirs
plotly pluggy polars protobuf psutil psycopg2 pyarrow pybind11 pydantic pydantic-core pygments pyjwt pyparsing
pytest pytest-cov pytest-xdist python-dateutil python-dotenv pytorch-lightning pytz pywin32 pyyaml pyzmq ray
regex requests rich ruff safetensors scikit-image scikit-learn scipy seaborn sentence-transformers
sentencepiece setuptools shapely six soundfile spacy sphinx sqlalchemy starlette statsmodels streamlit sympy
tabulate tensorboard tensorflow tiktoken timm tokenizers tomli torch torch-geometric torchao torchaudio
torchcodec torchdata torchmetrics torchtext torchvision tornado tqdm transformers triton trl typer
typing-extensions urllib3 uvicorn vllm wandb werkzeug wheel xarray xformers xgboost zarr
"""
WELL_KNOWN = frozenset(_NAMES.split())
