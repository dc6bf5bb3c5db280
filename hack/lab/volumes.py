"""Stands in for a CSI driver. A volume is a folder that every node can mount, and its size is not enforced."""

import math
import os
import re
import time
from fractions import Fraction
from pathlib import Path

from kubeapi import APIError, Client, Object

EXPANDABLE = {"standard": True, "fast": True, "fixed": False}
LARGEST_GIB = 1024
UNITS = (
    {"": Fraction(1), "m": Fraction(1, 1000)}
    | {unit: Fraction(1000**power) for power, unit in enumerate("kMGTPE", 1)}
    | {unit + "i": Fraction(1024**power) for power, unit in enumerate("KMGTPE", 1)}
)


def whole_gib(resources: Object) -> int:
    """Rounds a size up, as cloud disks do."""
    quantity = resources.get("storage", "0")
    unit = re.sub(r".*[\d.]", "", quantity)
    return math.ceil(Fraction(quantity.removesuffix(unit)) * UNITS[unit] / 2**30)


def storage(gib: int) -> Object:
    return {"storage": f"{gib}Gi"}


def resize_status(gib: int, state: str, condition: str, message: str = "") -> Object:
    return {
        "allocatedResources": storage(gib),
        "allocatedResourceStatuses": {"storage": state},
        "conditions": [{"type": condition, "status": "True", "message": message}],
    }


class Claim:
    """One PVC, as last listed."""

    def __init__(self, api: Client, claim: Object) -> None:
        self.api = api
        self.meta, self.spec, self.status = claim["metadata"], claim["spec"], claim["status"]
        self.namespace_path = "/api/v1/namespaces/" + self.meta["namespace"]
        self.wanted_gib = whole_gib(self.spec["resources"]["requests"])

    def reconcile(self) -> None:
        """Takes one step at most, so that a watcher sees every phase."""
        if not self.spec.get("volumeName"):
            self.provision()
        elif self.status["phase"] != "Bound":
            return
        elif self.wanted_gib > whole_gib(self.status["capacity"]):
            self.expand()
        else:
            self.apply_attributes()

    def provision(self) -> None:
        name = "pvc-" + self.meta["uid"]
        folder = Path(os.environ["LAB"], "volumes", name)
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o777)  # The kubelet does not apply fsGroup to a hostPath.
        spec = {
            "hostPath": {"path": str(folder)},
            "capacity": storage(self.wanted_gib),
            "accessModes": self.spec["accessModes"],
            "storageClassName": self.spec["storageClassName"],
            "claimRef": {"namespace": self.meta["namespace"], "name": self.meta["name"], "uid": self.meta["uid"]},
        }
        self.api.ensure("/api/v1/persistentvolumes", {"metadata": {"name": name}, "spec": spec})

    def expand(self) -> None:
        gib, state = self.wanted_gib, None
        if whole_gib(self.status.get("allocatedResources", {})) == gib:
            state = self.status.get("allocatedResourceStatuses", {}).get("storage")
        match state:
            case None if gib > LARGEST_GIB:
                message = f"the largest volume is {LARGEST_GIB}Gi"
                self.set_status(resize_status(gib, "ControllerResizeInfeasible", "ControllerResizeError", message))
            case None:
                self.set_status(resize_status(gib, "ControllerResizeInProgress", "Resizing"))
            case "ControllerResizeInProgress":
                volume = "/api/v1/persistentvolumes/" + self.spec["volumeName"]
                self.api.patch(volume, {"spec": {"capacity": storage(gib)}})
                self.set_status(resize_status(gib, "NodeResizePending", "FileSystemResizePending"))
            case "NodeResizePending" if self.is_mounted():
                self.set_status({"capacity": storage(gib), "allocatedResourceStatuses": None, "conditions": None})

    def apply_attributes(self) -> None:
        wanted = self.spec.get("volumeAttributesClassName")
        if wanted and wanted != self.status.get("currentVolumeAttributesClassName"):
            self.api.get("/apis/storage.k8s.io/v1/volumeattributesclasses/" + wanted)  # Raises until the class exists.
            self.set_status({"currentVolumeAttributesClassName": wanted})

    def is_mounted(self) -> bool:
        for pod in self.api.items(self.namespace_path + "/pods"):
            claims = [v.get("persistentVolumeClaim", {}).get("claimName") for v in pod["spec"].get("volumes", [])]
            if "nodeName" in pod["spec"] and self.meta["name"] in claims:
                return True
        return False

    def set_status(self, status: Object) -> None:
        self.api.patch(f"{self.namespace_path}/persistentvolumeclaims/{self.meta['name']}/status", {"status": status})


def create_classes(api: Client) -> None:
    for name, expandable in EXPANDABLE.items():
        annotations = {"storageclass.kubernetes.io/is-default-class": "true"} if name == "standard" else {}
        storage_class = {
            "metadata": {"name": name, "annotations": annotations},
            "provisioner": "folders.lab.ballast.ops",
            "allowVolumeExpansion": expandable,
        }
        api.ensure("/apis/storage.k8s.io/v1/storageclasses", storage_class)


def reconcile_all(api: Client) -> None:
    for claim in api.items("/api/v1/persistentvolumeclaims"):
        if claim["spec"].get("storageClassName") in EXPANDABLE:
            try:
                Claim(api, claim).reconcile()
            except APIError as error:
                print(error)


def main() -> None:
    api = Client()
    create_classes(api)
    while True:
        try:
            reconcile_all(api)
        except (APIError, OSError) as error:
            print(error)
        time.sleep(1)


if __name__ == "__main__":
    main()
