package volumes

import (
	"context"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/ballast-ops/ballast/controllers/volumes/modifier"
	"github.com/ballast-ops/ballast/internal/state"
)

var noon = time.Date(2030, 1, 2, 12, 0, 0, 0, time.UTC)

type edit func(*claim)

func storageOf(size string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}
}

func bound(request, capacity string, edits ...edit) *claim {
	c := &claim{ObjectMeta: metav1.ObjectMeta{Name: "data-db-0", Annotations: map[string]string{}}}
	c.Spec.StorageClassName, c.Spec.Resources.Requests = new("standard"), storageOf(request)
	c.Status.Phase, c.Status.Capacity = corev1.ClaimBound, storageOf(capacity)
	for _, change := range edits {
		change(c)
	}
	return c
}

func inClass(name string) edit { return func(c *claim) { c.Spec.StorageClassName = &name } }

func noted(pairs ...string) edit {
	return func(c *claim) {
		for i := 0; i < len(pairs); i += 2 {
			c.Annotations[pairs[i]] = pairs[i+1]
		}
	}
}

func driverSays(status corev1.ClaimResourceStatus, allocated string, kind corev1.PersistentVolumeClaimConditionType, ago time.Duration) edit {
	return func(c *claim) {
		c.Status.AllocatedResources = storageOf(allocated)
		c.Status.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{corev1.ResourceStorage: status}
		c.Status.Conditions = []corev1.PersistentVolumeClaimCondition{{Type: kind, Status: "True", Message: "its own words", LastTransitionTime: metav1.NewTime(noon.Add(-ago))}}
	}
}

func attributes(status corev1.PersistentVolumeClaimModifyVolumeStatus) edit {
	return func(c *claim) {
		c.Spec.VolumeAttributesClassName = new("gold")
		c.Status.ModifyVolumeStatus = &corev1.ModifyVolumeStatus{TargetVolumeAttributesClassName: "gold", Status: status}
	}
}

func to(size, class string) *desiredChange {
	return &desiredChange{goal: goal{Size: resource.MustParse(size), Class: class}, reason: "queued", paced: true}
}

func TestPhases(t *testing.T) {
	known := classes{
		"standard": {Provisioner: "other", AllowVolumeExpansion: new(true)}, "fast": {Provisioner: "other"}, "gone": nil,
		"gp2": {Provisioner: "kubernetes.io/aws-ebs"}, "gp3": {Provisioner: "ebs.csi.aws.com"}, "io2": {Provisioner: "ebs.csi.aws.com"},
	}
	refused := driverSays("ControllerResizeInfeasible", "100Ti", "ControllerResizeError", 0)
	const pending, preparing, modifying, modified, impossible = state.VolumePending, state.VolumePreparing, state.VolumeModifying, state.VolumeModified, state.VolumeCannotModify
	for name, c := range map[string]struct {
		claim         *claim
		desiredChange *desiredChange
		phase         state.VolumePhase
		reason        string
	}{
		"at rest in a fixed class":        {bound("10Gi", "10Gi", inClass("fast")), nil, modified, "has its size"},
		"no class asked for keeps it":     {bound("10Gi", "10Gi"), to("20Gi", ""), preparing, "queued"},
		"static volume":                   {bound("10Gi", "10Gi", inClass("")), to("20Gi", "standard"), impossible, "no storage class"},
		"class that may not be read":      {bound("10Gi", "10Gi", inClass("secret")), to("20Gi", ""), preparing, "queued"},
		"class that is gone":              {bound("10Gi", "10Gi", inClass("gone")), to("20Gi", ""), impossible, "does not exist"},
		"legacy class annotation":         {bound("10Gi", "10Gi", noted(corev1.BetaStorageClassAnnotation, "fast")), to("20Gi", ""), impossible, "class fast does not allow"},
		"unbound":                         {bound("10Gi", "0", func(c *claim) { c.Status.Phase = "Pending" }), to("20Gi", ""), pending, "waiting to bind"},
		"lost":                            {bound("10Gi", "10Gi", func(c *claim) { c.Status.Phase = "Lost" }), nil, impossible, "is lost"},
		"driver rounded up":               {bound("100G", "94Gi"), to("100G", ""), modified, "more than it asks"},
		"provider's minimum":              {bound("1Gi", "10Gi"), to("5Gi", ""), modified, "more than it asks"},
		"another spelling":                {bound("107374182400", "100Gi", noted(specSize, "107374182400", statusSize, "107374182400")), to("100Gi", ""), modified, "has its size"},
		"shrink":                          {bound("100Gi", "100Gi"), to("50Gi", ""), impossible, "cannot shrink"},
		"asked by hand":                   {bound("200Gi", "100Gi"), to("200Gi", ""), modifying, "waiting for the driver"},
		"grown at a later mount":          {bound("20Gi", "20Gi", noted(specRevision, "1", specSize, "20Gi")), nil, modified, "has its size"},
		"cool-down":                       {bound("10Gi", "10Gi", noted(beganAt, "2030-01-02T11:59:30Z")), to("20Gi", ""), pending, "cool-down until"},
		"cooled down":                     {bound("10Gi", "10Gi", noted(beganAt, "2030-01-02T11:58:30Z")), to("20Gi", ""), preparing, "queued"},
		"infeasible":                      {bound("100Ti", "10Gi", refused), nil, impossible, "its own words"},
		"infeasible, and to be lowered":   {bound("100Ti", "10Gi", refused), to("20Gi", ""), preparing, "queued"},
		"infeasible, and just lowered":    {bound("20Gi", "10Gi", refused), nil, modifying, "waiting for the driver"},
		"infeasible on the node":          {bound("20Gi", "10Gi", driverSays("NodeResizeInfeasible", "20Gi", "NodeResizeError", 0)), nil, impossible, "its own words"},
		"passing error":                   {bound("20Gi", "10Gi", driverSays("ControllerResizeInProgress", "20Gi", "ControllerResizeError", 0)), nil, modifying, "its own words"},
		"status from a newer Kubernetes":  {bound("20Gi", "10Gi", driverSays("Novel", "20Gi", "Resizing", 0)), nil, modifying, "growing the disk"},
		"node at work":                    {bound("20Gi", "10Gi", driverSays("NodeResizePending", "20Gi", "FileSystemResizePending", time.Minute)), nil, modifying, "growing the file system"},
		"node never acts":                 {bound("20Gi", "10Gi", driverSays("NodeResizePending", "20Gi", "FileSystemResizePending", time.Hour)), nil, modifying, "needs a pod restart"},
		"class with no modifier":          {bound("10Gi", "10Gi"), to("10Gi", "fast"), impossible, "--attributes-class"},
		"class of another provisioner":    {bound("10Gi", "10Gi", inClass("gp2")), to("10Gi", "gp3"), impossible, "would have to be copied"},
		"class change":                    {bound("10Gi", "10Gi", inClass("gp3")), to("10Gi", "io2"), preparing, "queued"},
		"class change begun":              {bound("10Gi", "10Gi", inClass("gp3"), noted(specRevision, "1", specClass, "io2")), to("10Gi", "io2"), modifying, "changing to class io2"},
		"class change recorded":           {bound("10Gi", "10Gi", inClass("gp3"), noted(specClass, "io2", statusClass, "io2")), to("10Gi", "io2"), modified, "has its size"},
		"attributes class being taken":    {bound("10Gi", "10Gi", attributes("InProgress")), nil, modifying, "gold"},
		"attributes class does not exist": {bound("10Gi", "10Gi", attributes("Pending")), nil, pending, "to exist"},
		"attributes class refused":        {bound("10Gi", "10Gi", attributes("Infeasible")), nil, impossible, "refuses attributes class"},
	} {
		if got := assess(c.claim, c.desiredChange, known, modifier.ByProvisioner{"ebs.csi.aws.com": func(context.Context) (modifier.Modifier, error) { return nil, nil }}, "db-0", noon); got.phase != c.phase || !strings.Contains(got.reason, c.reason) {
			t.Errorf("%s: got %s (%s), want %s (%s)", name, got.phase, got.reason, c.phase, c.reason)
		}
	}
}

func TestTheRevisionRisesExactlyWhenTheTargetDiffers(t *testing.T) {
	for name, c := range map[string]struct {
		claim      *claim
		size, want string
	}{
		"first":               {bound("10Gi", "10Gi"), "20Gi", "1"},
		"next":                {bound("10Gi", "10Gi", noted(specRevision, "4", statusRevision, "4", specSize, "10Gi")), "20Gi", "5"},
		"unreadable":          {bound("10Gi", "10Gi", noted(specRevision, "four")), "20Gi", "1"},
		"changed on the way":  {bound("200Gi", "100Gi", noted(specRevision, "1", specSize, "200Gi")), "300Gi", "2"},
		"begun by the others": {bound("10Gi", "10Gi", noted(specRevision, "1", specSize, "107374182400")), "100Gi", ""},
	} {
		got := ""
		if revision := to(c.size, "").goal.opening(c.claim, noon)[specRevision]; revision != nil {
			got = *revision
		}
		if got != c.want {
			t.Errorf("%s: got revision %q, want %q", name, got, c.want)
		}
	}
}

func TestNoPatchEverAsksForLessThanAClaimHas(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.SampledFrom([]string{"1Gi", "5Gi", "10G", "10Gi", "20Gi", "100Ti"})
		c := bound(size.Draw(t, "request"), size.Draw(t, "capacity"))
		refused := rapid.Bool().Draw(t, "refused")
		if refused {
			driverSays("ControllerResizeInfeasible", requestOf(c).String(), "ControllerResizeError", 0)(c)
		}
		patch := to(size.Draw(t, "goal"), "").goal.ask(c, claimPatch{})
		asked := patch.Spec.Resources.Requests.Storage()
		if !asked.IsZero() && (asked.Cmp(*capacityOf(c)) <= 0 || !refused && asked.Cmp(*requestOf(c)) <= 0) {
			t.Fatalf("asks for %s", asked)
		}
	})
}
