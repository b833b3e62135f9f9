"""Kubernetes with one node, in a box. Every part is the real one, and all of them use one admin's token."""

import json
import secrets
import subprocess

import trustme

from tests.clusters.box import ADDRESS
from tests.clusters.images import PAUSE_IMAGE
from tests.fleet import ROOT, wait_until

PROGRAMS = ("containerd", "ctr", "runc", "iptables", "conntrack")
TOOLS = ROOT / "build/clusters/tools"
# Later versions need a newer containerd than Debian 12 has.
_PACKAGES = [f"kubernetes-{part}=1.34" for part in ("server", "node", "client")]
_PACKAGES += ["etcd", "coredns", "minio-server"]
_POD_RANGE, _SERVICE_RANGE, _API_ADDRESS = "10.62.0.0/24", "10.63.0.0/24", "10.63.0.1"
# kubelet would write these for the whole machine. It finds them in files of the box, and leaves them.
_KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


def download():
    if not (TOOLS / "bin/minio").exists():
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", TOOLS, "--channel", "conda-forge"]
        subprocess.run([*create, *_PACKAGES], check=True)


class OneNode:
    def __init__(self, box, images):
        self.box = box
        box.env["PATH"] += f":{TOOLS}/bin"
        self._config = f"--kubeconfig={box.folder}/.kube/config"
        self._prepare_kernel()
        self._start_api_server()
        self._start_runtime(images)
        self._wait_for("get", "--raw=/readyz")
        self._start_the_rest()
        self._wait_for("wait", "--for=condition=Ready", "node/head", "--timeout=1s")
        self._wait_for("get", "serviceaccount", "default")

    def kubectl(self, *arguments, **options):
        return self.box.run("kubectl", *arguments, **options).stdout

    def create(self, version, kind, name, **contents):
        manifest = {"apiVersion": version, "kind": kind, "metadata": {"name": name}} | contents
        self.kubectl("create", "--filename=-", input=json.dumps(manifest))

    def add_volume(self, storage_class=""):
        """The node has no provisioner, so each claim needs one of these."""
        name = f"volume-{secrets.token_hex(3)}"
        (self.box.folder / name).mkdir()
        anywhere = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
        spec = {
            "storageClassName": storage_class,
            "capacity": {"storage": "10Gi"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": f"{self.box.folder}/{name}"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [anywhere]}},
        }
        self.create("v1", "PersistentVolume", name, spec=spec)

    def _wait_for(self, *arguments):
        def succeeds():
            return self.box.run("kubectl", *arguments, check=False).returncode == 0

        wait_until(succeeds, 180, f"kubectl {' '.join(arguments)}")

    def _write(self, name, contents):
        path = self.box.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(contents if isinstance(contents, str) else json.dumps(contents))
        return path

    def _start(self, program, *flags):
        self.box.start(program, program, *flags)

    def _prepare_kernel(self):
        for name, value in _KERNEL_SETTINGS.items():
            stand_in = self._write(f"sysctl/{name.replace('/', '.')}", f"{value}\n")
            self.box.shell(f"mount --bind -o ro {stand_in} /proc/sys/{name}")
        self.box.shell(
            f"mount --make-rshared /; ip route add {_SERVICE_RANGE} dev lan"
            "; cd /proc/sys/net; echo 1 > ipv4/ip_forward; echo 1 > bridge/bridge-nf-call-iptables"
        )

    def _start_api_server(self):
        authority, token = trustme.CA(key_type=trustme.KeyType.RSA), secrets.token_hex(16)
        issued = authority.issue_cert(ADDRESS, _API_ADDRESS, key_type=trustme.KeyType.RSA)
        self._authority = self._write("authority.pem", authority.cert_pem.bytes().decode())
        self._key = self._write("server.pem", issued.private_key_and_cert_chain_pem.bytes().decode())
        server = {"server": f"https://{ADDRESS}:6443", "certificate-authority": str(self._authority)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "box",
            "clusters": [{"name": "box", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "box", "context": {"cluster": "box", "user": "admin"}}],
        }
        self._write(".kube/config", config)
        self._start("etcd", "--data-dir=/var/lib/etcd", "--unsafe-no-fsync")
        self._start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={ADDRESS}",
            f"--service-cluster-ip-range={_SERVICE_RANGE}",
            f"--token-auth-file={self._write('tokens', f'{token},admin,admin,system:masters')}",
            "--authorization-mode=RBAC",
            "--kubelet-preferred-address-types=InternalIP",
            "--service-account-issuer=box",
            *(f"--{flag}-file={self._key}" for flag in ("tls-cert", "tls-private-key")),
            *(f"--service-account-{flag}-file={self._key}" for flag in ("key", "signing-key")),
        )

    def _start_runtime(self, images):
        bridge = {"type": "bridge", "bridge": "pods", "isDefaultGateway": True, "hairpinMode": True}
        bridge["ipam"] = {"type": "host-local", "subnet": _POD_RANGE}
        network = self._write(
            "cni/pods.conflist", {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
        )
        settings = [
            "version = 2",
            f'root = "{self.box.folder}/containerd"',
            'disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]',
            '[plugins."io.containerd.grpc.v1.cri"]',
            f'sandbox_image = "{PAUSE_IMAGE}"',
            "restrict_oom_score_adj = true",
            f'cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{network.parent}"}}',
        ]
        self._start("containerd", f"--config={self._write('containerd.toml', '\n'.join(settings))}")
        wait_until(lambda: self.box.run("ctr", "version", check=False).returncode == 0, what="containerd")
        self.box.run("ctr", "--namespace=k8s.io", "images", "import", images, timeout=600)

    def _start_the_rest(self):
        folder, alone = self.box.folder, (self._config, "--leader-elect=false", "--secure-port=0")
        self._start(
            "kube-controller-manager",
            *alone,
            f"--root-ca-file={self._authority}",
            f"--service-account-private-key-file={self._key}",
            f"--flex-volume-plugin-dir={folder}/plugins",
        )
        self._start("kube-scheduler", *alone)
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "failCgroupV1": False,
            "oomScoreAdj": 0,
            "volumePluginDir": f"{folder}/plugins",
            "clusterDNS": [ADDRESS],
            "clusterDomain": "cluster.local",
            "resolvConf": "",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "evictionHard": {"memory.available": "100Mi"},
            "imageGCHighThresholdPercent": 100,
        }
        flags = f"--config={self._write('kubelet.json', kubelet)}", f"--root-dir={folder}/kubelet"
        self._start("kubelet", self._config, *flags, f"--node-ip={ADDRESS}")
        # With any other limit, kube-proxy would resize the machine's table of connections.
        flags = f"--cluster-cidr={_POD_RANGE}", "--conntrack-max-per-core=0", "--oom-score-adj=0"
        self._start("kube-proxy", self._config, *flags)
        zone = f"cluster.local {{\nbind {ADDRESS}\nkubernetes cluster.local {{\n"
        zone += f"kubeconfig {folder}/.kube/config box\n}}\n}}\n"
        self._start("coredns", f"-conf={self._write('Corefile', zone)}")
