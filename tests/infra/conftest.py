import json
from collections.abc import Iterator
from pathlib import Path

import pytest

import databases
from deployment import PACKAGES, Deployment, keys
from processes import serving
from sandboxes import Sandboxes, sandboxes


@pytest.fixture(scope="session")
def deployment(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Deployment]:
    folder = tmp_path_factory.mktemp("deployment")
    with serving(lambda port: ["moto_server", "--host", "127.0.0.1", "--port", port], folder / "moto.log") as endpoint:
        deployment = Deployment(endpoint, folder)
        create_shared_bucket(deployment)
        deployment.apply({"package_dir": str(PACKAGES), **store_secrets(deployment)})
        yield deployment


@pytest.fixture
def fresh(deployment: Deployment) -> Deployment:
    """The deployment with no row and no file. The first user also meets S3's test events in the queues."""
    databases.recreate()
    landed = [(bucket, key) for bucket in ("landing", "shared") for key in keys(deployment.s3, bucket)]
    for bucket, key in landed:
        deployment.s3.delete_object(Bucket=bucket, Key=key)
    return deployment


@pytest.fixture
def functions(fresh: Deployment, tmp_path: Path) -> Iterator[Sandboxes]:
    with sandboxes(fresh, tmp_path) as started:
        yield started
    fresh.drop_messages()


def create_shared_bucket(deployment: Deployment) -> None:
    """A bucket that already notifies another team's queue, and whose owner has turned EventBridge on."""
    url = deployment.sqs.create_queue(QueueName="other-team")["QueueUrl"]
    arn = deployment.sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    deployment.s3.create_bucket(Bucket="shared")
    notifications = {
        "QueueConfigurations": [{"QueueArn": arn, "Events": ["s3:ObjectCreated:*"]}],
        "EventBridgeConfiguration": {},
    }
    deployment.s3.put_bucket_notification_configuration(Bucket="shared", NotificationConfiguration=notifications)


def store_secrets(deployment: Deployment) -> dict[str, str]:
    """The Audit DB's secret has the form that RDS manages. The destination's is a URL in an SSM parameter."""
    server, ssm = databases.SERVER, deployment.client("ssm")
    login = json.dumps({"username": server.username, "password": server.password})
    secret = deployment.client("secretsmanager").create_secret(Name="audit", SecretString=login)["ARN"]
    ssm.put_parameter(Name="/shop/url", Type="SecureString", Value=databases.url("shop"))
    return {
        "audit_db_url": f"{secret}?host={server.hostname}&port={server.port}&dbname=audit&sslmode=require",
        "destination_url": ssm.get_parameter(Name="/shop/url")["Parameter"]["ARN"],
    }
