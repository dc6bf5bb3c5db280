package node

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"
)

// podSources reads the Secrets, ConfigMaps and fields that a pod refers to.
type podSources struct {
	client kubernetes.Interface
	pod    *corev1.Pod
	ip     string
}

func (s podSources) secret(ctx context.Context, name string, optional *bool) (map[string]string, error) {
	secret, err := s.client.CoreV1().Secrets(s.pod.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, unlessOptional(err, optional)
	}
	return asText(secret.Data), nil
}

func (s podSources) configMap(ctx context.Context, name string, optional *bool) (map[string]string, error) {
	configMap, err := s.client.CoreV1().ConfigMaps(s.pod.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, unlessOptional(err, optional)
	}
	data := asText(configMap.BinaryData)
	maps.Copy(data, configMap.Data)
	return data, nil
}

func asText(data map[string][]byte) map[string]string {
	text := make(map[string]string, len(data))
	for key, value := range data {
		text[key] = string(value)
	}
	return text
}

func unlessOptional(err error, optional *bool) error {
	if apierrors.IsNotFound(err) && ptr.Deref(optional, false) {
		return nil
	}
	return err
}

func (s podSources) environment(ctx context.Context, spec *corev1.Container) (map[string]string, error) {
	env := map[string]string{"HOSTNAME": s.pod.Name}
	for _, from := range spec.EnvFrom {
		var data map[string]string
		var err error
		if ref := from.SecretRef; ref != nil {
			data, err = s.secret(ctx, ref.Name, ref.Optional)
		} else if ref := from.ConfigMapRef; ref != nil {
			data, err = s.configMap(ctx, ref.Name, ref.Optional)
		}
		if err != nil {
			return nil, err
		}
		for key, value := range data {
			env[from.Prefix+key] = value
		}
	}
	for _, variable := range spec.Env {
		if variable.ValueFrom == nil {
			env[variable.Name] = expand(variable.Value, env)
			continue
		}
		value, found, err := s.lookUp(ctx, variable.ValueFrom)
		if err != nil {
			return nil, fmt.Errorf("variable %s: %w", variable.Name, err)
		}
		if found {
			env[variable.Name] = value
		}
	}
	return env, nil
}

func (s podSources) lookUp(ctx context.Context, from *corev1.EnvVarSource) (value string, found bool, err error) {
	var data map[string]string
	var name, key string
	var optional *bool
	switch {
	case from.SecretKeyRef != nil:
		name, key, optional = from.SecretKeyRef.Name, from.SecretKeyRef.Key, from.SecretKeyRef.Optional
		data, err = s.secret(ctx, name, optional)
	case from.ConfigMapKeyRef != nil:
		name, key, optional = from.ConfigMapKeyRef.Name, from.ConfigMapKeyRef.Key, from.ConfigMapKeyRef.Optional
		data, err = s.configMap(ctx, name, optional)
	case from.FieldRef != nil:
		return s.field(from.FieldRef.FieldPath), true, nil
	default:
		return "", false, nil
	}
	value, found = data[key]
	if err == nil && !found && !ptr.Deref(optional, false) {
		err = fmt.Errorf("%s has no key %s", name, key)
	}
	return value, found, err
}

func (s podSources) field(path string) string {
	path, key, _ := strings.Cut(strings.TrimSuffix(path, "']"), "['")
	return map[string]string{
		"metadata.name":           s.pod.Name,
		"metadata.namespace":      s.pod.Namespace,
		"metadata.uid":            string(s.pod.UID),
		"metadata.labels":         s.pod.Labels[key],
		"metadata.annotations":    s.pod.Annotations[key],
		"spec.nodeName":           s.pod.Spec.NodeName,
		"spec.serviceAccountName": s.pod.Spec.ServiceAccountName,
		"status.hostIP":           hostIP,
		"status.podIP":            s.ip,
		"status.podIPs":           s.ip,
	}[path]
}

var reference = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// expand follows Kubernetes: $(NAME) is replaced where NAME is set, and $$ is a dollar sign.
func expand(text string, env map[string]string) string {
	return reference.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		if value, set := env[match[2:len(match)-1]]; set {
			return value
		}
		return match
	})
}
