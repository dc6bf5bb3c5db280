package podclient

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// rereadAfter is how soon a way in that failed is worked out again.
const rereadAfter = 2 * time.Second

// PerPod keeps what was worked out from each whole pod, for as long as that pod exists.
type PerPod[T any] struct {
	dialer   *Dialer
	read     func(context.Context, corev1client.CoreV1Interface, *corev1.Pod) (T, error)
	watching sync.Once
	known    sync.Map // by UID
}

type perPodEntry[T any] struct {
	mu          sync.Mutex
	value       T
	err         error
	read        time.Time
	invalidated bool
}

// NewPerPod reads nothing until it is asked.
func NewPerPod[T any](dialer *Dialer, read func(context.Context, corev1client.CoreV1Interface, *corev1.Pod) (T, error)) *PerPod[T] {
	return &PerPod[T]{dialer: dialer, read: read}
}

// Get takes a cached pod.
func (p *PerPod[T]) Get(ctx context.Context, pod *corev1.Pod) (value T, _ error) {
	if p.dialer.Off() {
		return value, ErrDialOff
	}
	p.watching.Do(func() {
		p.dialer.Cache.Pods().OnChange(func(before, after *corev1.Pod) {
			if after == nil || before != nil && loginsOf(before) != loginsOf(after) {
				p.known.Delete(before.UID)
			}
		})
	})
	stored, _ := p.known.LoadOrStore(pod.UID, &perPodEntry[T]{})
	entry := stored.(*perPodEntry[T])
	entry.mu.Lock()
	defer entry.mu.Unlock()
	if entry.read.IsZero() || (entry.err != nil || entry.invalidated) && time.Since(entry.read) > rereadAfter {
		client := p.dialer.Client.CoreV1()
		whole, err := client.Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
		if err == nil {
			entry.value, err = p.read(ctx, client, whole)
		}
		entry.err, entry.invalidated = err, false
		if ctx.Err() == nil {
			entry.read = time.Now()
		}
	}
	return entry.value, entry.err
}

// loginsOf changes when a user points ballast at another Secret, and when a pause swaps the images.
func loginsOf(pod *corev1.Pod) [3]string {
	return [3]string{pod.Annotations[LoginAnnotation], pod.Annotations["ballast.ops/redis-login"], pod.Spec.Containers[0].Image}
}

// Invalidate has a pod read again, as its Secret may have changed.
func (p *PerPod[T]) Invalidate(pod types.UID) {
	if stored, found := p.known.Load(pod); found {
		entry := stored.(*perPodEntry[T])
		entry.mu.Lock()
		defer entry.mu.Unlock()
		entry.invalidated = true
	}
}
