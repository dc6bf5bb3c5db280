package operator

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

var versionedImage = regexp.MustCompile(`(?:^|/)redis:v?(\d+)(\.\d+)?(\.\d+)?(?:$|[-@])`)

// olderThan reports whether the image's tag names a Redis before a version. A tag such as 6.2 means its latest release.
func (r *redisResource) olderThan(least string) bool {
	parts := versionedImage.FindStringSubmatch(r.Spec.Global.Image)
	if parts == nil {
		return false
	}
	tagged, err := version.ParseGeneric(parts[1] + cmp.Or(parts[2], ".999") + cmp.Or(parts[3], ".999"))
	return err == nil && tagged.LessThan(version.MustParseGeneric(least))
}

// checkImage refuses an image that would not start with the reconciler's settings, or would ignore the user's.
func (r *redisResource) checkImage() error {
	image := r.Spec.Global.Image
	configured := slices.ContainsFunc(r.roles(), func(role string) bool { return len(r.role(role).RedisConfig) > 0 })
	hasPassword := r.Spec.Global.Password != "" || r.Annotations[passwordAnnotation] != ""
	switch {
	case r.usesOpstree() && configured && (strings.HasSuffix(image, ":v6.2") || r.olderThan("6.2.0")):
		return fmt.Errorf("spec.global.image %s reads no extra settings: remove redisConfig, or use a newer image", image)
	case !r.usesOpstree() && r.isCluster() && r.olderThan("6.2.2"):
		return fmt.Errorf("spec.global.image %s is too old: a cluster needs Redis 6.2.2 or later", image)
	case !r.usesOpstree() && hasPassword && r.olderThan("6.0.0"):
		return fmt.Errorf("spec.global.image %s is too old: a password needs Redis 6.0 or later", image)
	}
	return nil
}
