"""A place in object storage."""

from typing import Annotated

from pydantic import Field

from oarlock.api.base import ApiModel, ObjectName, Rule

_BUCKET = r"^(s3|gs|az)://[a-z0-9][-a-z0-9._]*"
Url = Annotated[str, Field(pattern=_BUCKET + r"(/[^/\s*?\[#$]+)*/?$", max_length=768)]
UrlOrGlob = Annotated[str, Field(pattern=_BUCKET + r"(/[^/\s#$]+)*/?$", max_length=768)]

URL_STAYS_INSIDE = Rule(
    "!has(self.url) || !self.url.matches('/[.][.]?(/|$)')", "url must have no . or .. in its path", ".url"
)


class Storage(ApiModel):
    """A folder in a bucket, and the credentials for it."""

    url: Url
    """s3://bucket/path for S3 or a compatible server, gs://bucket/path, or az://container/path."""
    secret_name: ObjectName | None = None
    """A Secret whose keys become variables in the pods, such as AWS_ACCESS_KEY_ID. If left out, the service account's
    workload identity is used."""

    rules = (URL_STAYS_INSIDE,)
