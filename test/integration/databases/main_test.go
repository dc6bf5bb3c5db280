//go:build integration

// Package databases tests what ballast says of databases that are broken behind Ready pods.
package databases

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ballast-ops/ballast/internal/state"
	"github.com/ballast-ops/ballast/test/harness"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// awaitChecks waits until `check` ends with a code and finds just these, less the warnings about placement.
func awaitChecks(t *testing.T, user *harness.User, code int, want ...string) (findings []state.Finding) {
	t.Helper()
	sandboxtest.Eventually(t, fmt.Sprint("exit code ", code, " and ", want), func() error {
		var document struct{ Items []state.Finding }
		result := user.Run("check", "-o", "json")
		err := json.Unmarshal([]byte(result.Stdout), &document)
		findings = slices.DeleteFunc(document.Items, func(f state.Finding) bool { return strings.HasPrefix(f.Check, "same-") })
		if got := lo.Uniq(lo.Map(findings, func(f state.Finding, _ int) string { return f.Check })); err != nil || result.Code != code || !lo.ElementsMatch(got, want) {
			return fmt.Errorf("exit code %d:\n%s", result.Code, result.Output())
		}
		return nil
	})
	return findings
}

func setLabel(t *testing.T, user *harness.User, pod, key, value string) {
	t.Helper()
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, key, value)
	harness.OK(sandboxtest.Client(t).CoreV1().Pods(user.Namespace).Patch(t.Context(), pod, types.MergePatchType, patch, metav1.PatchOptions{}))(t)
}
