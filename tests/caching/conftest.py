from tests.storage.conftest import s3_bucket, s3_folder  # noqa: F401
from tests.user import call, cluster, here, running  # noqa: F401
