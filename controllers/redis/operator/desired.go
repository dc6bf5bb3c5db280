package operator

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/ballast-ops/ballast/controllers/driver/redis/pods"
)

const (
	redisPort, exporterPort = 6379, 9121
	passwordKey             = "password"
	// serverUser runs the server in the official images.
	serverUser = 999

	// revisionAnnotation counts the edits of the configuration. A hash would let the password be guessed.
	revisionAnnotation = "ballast.ops/config-revision"

	configFile = "/etc/ballast/redis.conf"
	// opstreeConfigFile is where that image's entrypoint looks for more settings.
	opstreeConfigFile = "/etc/redis/external.conf.d/redis-additional.conf"

	// joinedAndInSync passes on a replica that follows its master, and on a master with slots or a replica.
	// ballast reaches pods that are not Ready, so a cluster still forms.
	joinedAndInSync = `redis-cli cluster info | grep -q cluster_state:ok && ` +
		`{ redis-cli info replication | grep -q master_link_status:up || redis-cli cluster nodes | grep -q 'myself,master.* connected [0-9]' || ` +
		`redis-cli info replication | tr -d '\r\n' | grep -q 'role:master.*state=online'; }`
)

// usesOpstree reports whether the image builds its own configuration from variables.
func (r *redisResource) usesOpstree() bool { return strings.Contains(r.Spec.Global.Image, "opstree/") }

func (r *redisResource) configName() string { return r.Name + "-config" }

func (r *redisResource) meta(name string, labels map[string]string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: name, Namespace: r.Namespace, Labels: labels, Annotations: map[string]string{"cloud.tencent.com": "true"},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: APIVersion, Kind: "Redis", Name: r.Name, UID: r.UID, Controller: ptr.To(true)}},
	}
}

func (r *redisResource) selector(role string) map[string]string {
	return map[string]string{"app": r.workload(role), "role": role}
}

func (r *redisResource) roleMeta(name, role string) metav1.ObjectMeta {
	meta := r.meta(name, r.selector(role))
	if r.exports() {
		meta.Annotations["prometheus.io/scrape"], meta.Annotations["prometheus.io/port"] = "true", fmt.Sprint(exporterPort)
	}
	return meta
}

// quoted writes any bytes as one word of a Redis configuration file.
func quoted(text string) string {
	var word strings.Builder
	for _, b := range []byte(text) {
		if b < ' ' || b > '~' || b == '"' || b == '\\' {
			fmt.Fprintf(&word, `\x%02x`, b)
		} else {
			word.WriteByte(b)
		}
	}
	return `"` + word.String() + `"`
}

func (r *redisResource) config(role, password string) []byte {
	var lines []string
	if !r.usesOpstree() {
		// Even with no PVC, a container that restarts must not come back as an empty master.
		lines = append(lines, "dir /data", "appendonly yes", "protected-mode no")
		if r.isCluster() {
			lines = append(lines, "cluster-enabled yes", "cluster-config-file /data/nodes.conf", "cluster-node-timeout 5000", "cluster-allow-replica-migration no")
		}
		if password != "" {
			// With a user named, a master that has no password yet lets the replica in.
			lines = append(lines, "requirepass "+quoted(password), "masteruser default", "masterauth "+quoted(password))
		}
	}
	settings := r.role(role).RedisConfig
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		lines = append(lines, name+" "+cmp.Or(settings[name], `""`))
	}
	return []byte(strings.Join(lines, "\n") + "\n")
}

func (r *redisResource) configSecret(password string) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: r.meta(r.configName(), map[string]string{"app": r.Name}), Data: map[string][]byte{}}
	for _, role := range r.roles() {
		secret.Data[role+".conf"] = r.config(role, password)
	}
	return secret
}

// services returns a role's two Services. byLiveRole waits until every pod has the label.
func (r *redisResource) services(role string, byLiveRole bool) []*corev1.Service {
	ports := []corev1.ServicePort{{Name: r.workload(role), Port: redisPort, TargetPort: intstr.FromInt32(redisPort), Protocol: corev1.ProtocolTCP}}
	if r.exports() {
		ports = append(ports, corev1.ServicePort{Name: "redis-exporter", Port: exporterPort, TargetPort: intstr.FromInt32(exporterPort), Protocol: corev1.ProtocolTCP})
	}
	client := &corev1.Service{
		ObjectMeta: r.roleMeta(r.serviceName(role), role),
		Spec:       corev1.ServiceSpec{Type: r.role(role).Service.Type, Selector: r.selector(role), Ports: ports},
	}
	if byLiveRole && r.isCluster() {
		client.Spec.Selector = map[string]string{pods.ResourceLabel: r.Name, pods.RoleLabel: role}
	}
	return []*corev1.Service{client, {
		ObjectMeta: r.roleMeta(r.serviceName(role)+"-headless", role),
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeClusterIP, ClusterIP: corev1.ClusterIPNone, Selector: r.selector(role), Ports: slices.Clone(ports)},
	}}
}

func (r *redisResource) serviceName(role string) string {
	if role == roleStandalone {
		return r.Name
	}
	return r.workload(role)
}

func (r *redisResource) statefulSet(role string, replicas int32, hasPassword bool, configRevision string) *appsv1.StatefulSet {
	name, labels := r.workload(role), r.selector(role)
	labels[pods.ResourceLabel], labels[pods.RoleLabel] = r.Name, role
	pod := corev1.PodSpec{
		Containers:   []corev1.Container{r.server(role, hasPassword)},
		NodeSelector: r.Spec.NodeSelector, PriorityClassName: r.Spec.PriorityClassName,
		SecurityContext: r.Spec.SecurityContext, Affinity: cmp.Or(r.Spec.Affinity, r.spreadOut()),
		AutomountServiceAccountToken: ptr.To(false),
		Volumes:                      []corev1.Volume{{Name: "config", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: r.configName()}}}},
	}
	if pod.SecurityContext == nil {
		pod.SecurityContext = &corev1.PodSecurityContext{FSGroup: ptr.To[int64](serverUser)}
	}
	if r.exports() {
		pod.Containers = append(pod.Containers, r.sidecar(hasPassword))
	}
	set := &appsv1.StatefulSet{ObjectMeta: r.roleMeta(name, role), Spec: appsv1.StatefulSetSpec{
		Replicas: &replicas, ServiceName: r.serviceName(role) + "-headless", Selector: &metav1.LabelSelector{MatchLabels: r.selector(role)},
		PodManagementPolicy: appsv1.ParallelPodManagement,
		// Kubernetes would restart pods by number, masters among them.
		UpdateStrategy: appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType},
	}}
	if r.Spec.Storage == nil {
		pod.Volumes = append(pod.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
	} else {
		asked := r.Spec.Storage.Claim
		claim := corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: asked.Labels, Annotations: asked.Annotations}, Spec: asked.Spec}
		if len(claim.Spec.AccessModes) == 0 {
			claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
		}
		set.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{claim}
	}
	set.Spec.Template = corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels, Annotations: map[string]string{revisionAnnotation: configRevision}}, Spec: pod}
	return set
}

func (r *redisResource) spreadOut() *corev1.Affinity {
	if !r.isCluster() {
		return nil
	}
	return &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{
		Weight: 100,
		PodAffinityTerm: corev1.PodAffinityTerm{
			TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{pods.ResourceLabel: r.Name}},
		},
	}}}}
}

func (r *redisResource) passwordVariable(name string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{
		LocalObjectReference: corev1.LocalObjectReference{Name: r.Name}, Key: passwordKey,
	}}}
}

func (r *redisResource) server(role string, hasPassword bool) corev1.Container {
	requirements, _ := r.role(role).Resources.parse() // validated
	c := corev1.Container{
		Name: r.workload(role), Image: r.Spec.Global.Image, ImagePullPolicy: r.Spec.Global.ImagePullPolicy, Resources: requirements,
		Ports: []corev1.ContainerPort{{Name: "redis", ContainerPort: redisPort}},
		Env: []corev1.EnvVar{
			{Name: "SERVER_MODE", Value: role}, {Name: "SETUP_MODE", Value: r.Spec.Mode},
			{Name: "POD_IP", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "status.podIP"}}},
		},
	}
	if r.imageKeepsFiles() {
		c.Env = append(c.Env, corev1.EnvVar{Name: "PERSISTENCE_ENABLED", Value: "true"})
	}
	if r.usesOpstree() && r.isCluster() { // Its own choice is outside the volume, and the node's identity would go with the pod.
		c.Env = append(c.Env, corev1.EnvVar{Name: "NODE_CONF_DIR", Value: "/data"})
	}
	if hasPassword {
		c.Env = append(c.Env, r.passwordVariable("REDIS_PASSWORD"), r.passwordVariable("REDISCLI_AUTH"))
	}
	// Live must not need an answer, or a long load would be killed over and over.
	path, ready := configFile, []string{"sh", "-c", "redis-cli ping | grep -q PONG"}
	if r.usesOpstree() {
		path, ready = opstreeConfigFile, []string{"bash", "/usr/bin/healthcheck.sh"}
	} else if r.isCluster() {
		c.Args = []string{configFile, "--cluster-announce-ip", "$(POD_IP)"}
	} else {
		c.Args = []string{configFile}
	}
	if r.isCluster() {
		ready = []string{"sh", "-c", joinedAndInSync}
	}
	c.VolumeMounts = []corev1.VolumeMount{{Name: c.Name, MountPath: "/data"}, {Name: "config", MountPath: path, SubPath: role + ".conf", ReadOnly: true}}
	c.ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: ready}}, PeriodSeconds: 5, TimeoutSeconds: 5}
	c.LivenessProbe = &corev1.Probe{
		ProbeHandler:        corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(redisPort)}},
		InitialDelaySeconds: 15, PeriodSeconds: 15, TimeoutSeconds: 5, FailureThreshold: 5,
	}
	return c
}

func (r *redisResource) sidecar(hasPassword bool) corev1.Container {
	requirements, _ := r.Spec.Exporter.Resources.parse() // validated
	c := corev1.Container{
		Name: "redis-exporter", Image: r.Spec.Exporter.Image, ImagePullPolicy: r.Spec.Exporter.ImagePullPolicy, Resources: requirements,
		Ports: []corev1.ContainerPort{{Name: "redis-exporter", ContainerPort: exporterPort}},
		Env:   []corev1.EnvVar{{Name: "REDIS_ADDR", Value: fmt.Sprintf("redis://localhost:%d", redisPort)}},
	}
	if hasPassword {
		c.Env = append(c.Env, r.passwordVariable("REDIS_PASSWORD"))
	}
	return c
}
