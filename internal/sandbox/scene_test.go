//go:build integration

package sandbox_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/ballast-ops/ballast/internal/sandbox"
	"github.com/ballast-ops/ballast/test/sandboxtest"
)

const shop = sandbox.SceneNamespace

func TestKubeconfig(t *testing.T) {
	config, err := clientcmd.LoadFromFile(sandboxtest.Shared(t).Kubeconfig())
	must(t, err)
	current := config.Contexts[config.CurrentContext]
	extension, _ := current.Extensions["ballast.ops"].(*runtime.Unknown)
	if config.CurrentContext != "ballast-demo" || current.Namespace != "shop" || extension == nil || string(extension.Raw) != `{"redisDial":"direct"}` {
		t.Errorf("context %s is %+v, with extension %v", config.CurrentContext, current, extension)
	}
}

func TestScene(t *testing.T) {
	must(t, sandboxtest.Shared(t).Seed(t.Context()))
	t.Run("volumes and labels", testSceneObjects)
	t.Run("election", testElection)
	t.Run("carts", testCarts)
}

func testSceneObjects(t *testing.T) {
	client := sandboxtest.Client(t)
	for name, want := range map[string]string{"data-orders-db-2": "10Gi standard", "data-archive-1": "50Gi fixed", "data-ledger-0": "20Gi fast"} {
		claim, err := client.CoreV1().PersistentVolumeClaims(shop).Get(t.Context(), name, metav1.GetOptions{})
		must(t, err)
		if got := fmt.Sprint(claim.Status.Capacity.Storage(), " ", *claim.Spec.StorageClassName); got != want {
			t.Errorf("%s is %s, want %s", name, got, want)
		}
	}
	for name, want := range map[string]string{"ledger-0": "master", "ledger-1": "replica"} {
		if labels := getPod(t, shop, name).Labels; labels["spilo-role"] != want || labels["cluster-name"] != "ledger" {
			t.Errorf("%s has labels %v", name, labels)
		}
	}
	orders, err := client.AppsV1().StatefulSets(shop).Get(t.Context(), "orders-db", metav1.GetOptions{})
	must(t, err)
	if orders.Annotations["ballast.ops/roles"] != "leader,follower" {
		t.Errorf("orders-db has annotations %v", orders.Annotations)
	}
}

// awaitRoles compares the newest report of each living member.
func awaitRoles(t *testing.T, want ...string) {
	t.Helper()
	events := sandboxtest.Client(t).CoreV1().Events(shop)
	sandboxtest.Eventually(t, fmt.Sprint("the roles ", want), func() error {
		list, err := events.List(t.Context(), metav1.ListOptions{FieldSelector: "reason=checkRole"})
		must(t, err)
		got := make([]string, len(want))
		for i := range got {
			uid, newest := getPod(t, shop, fmt.Sprint("orders-db-", i)).UID, metav1.MicroTime{}
			for _, event := range list.Items {
				var message struct{ Event, Role string }
				must(t, json.Unmarshal([]byte(event.Message), &message))
				if event.InvolvedObject.UID == uid && message.Event == "Success" && newest.Before(&event.EventTime) {
					got[i], newest = message.Role, event.EventTime
				}
			}
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("they are %v", got)
		}
		return nil
	})
}

func testElection(t *testing.T) {
	awaitRoles(t, "leader", "follower", "follower")
	image := getPod(t, shop, "orders-db-0").Spec.Containers[0].Image
	swapImage(t, shop, "orders-db-0", pauseImage)
	awaitRoles(t, "leader", "leader", "follower") // A failed member says nothing.
	swapImage(t, shop, "orders-db-0", image)
	awaitRoles(t, "follower", "leader", "follower")
	recreate(t, getPod(t, shop, "orders-db-1"))
	awaitRoles(t, "follower", "follower", "leader")
}

func testCarts(t *testing.T) {
	sandboxtest.NeedRedis(t)
	ctx := t.Context()
	secret, err := sandboxtest.Client(t).CoreV1().Secrets(shop).Get(ctx, "carts", metav1.GetOptions{})
	must(t, err)
	var nodes []*redis.Client
	for i := range 6 {
		nodes = append(nodes, dial(t, getPod(t, shop, fmt.Sprint("carts-", i)), string(secret.Data["password"])))
	}
	table, err := nodes[5].ClusterNodes(ctx).Result()
	must(t, err)
	slots := map[string]int{}
	for line := range strings.Lines(table) {
		words := strings.Fields(line)
		address, _, _ := strings.Cut(words[1], "@")
		for _, span := range words[8:] {
			var first, last int
			_, err := fmt.Sscanf(span, "%d-%d", &first, &last)
			must(t, err)
			slots[address] += last - first + 1
		}
	}
	if want := map[string]int{nodes[0].Options().Addr: 9000, nodes[1].Options().Addr: 5000, nodes[2].Options().Addr: 2384}; !maps.Equal(slots, want) {
		t.Errorf("slots are %v, want %v", slots, want)
	}
	keys := func(nodes []*redis.Client) (sum int64) {
		for _, node := range nodes {
			count, err := node.DBSize(ctx).Result()
			must(t, err)
			sum += count
		}
		return sum
	}
	before := keys(nodes[:3])
	if onReplicas := keys(nodes[3:]); before < 100_000 || onReplicas < 100_000 {
		t.Errorf("masters hold %d keys and replicas %d", before, onReplicas)
	}
	sandboxtest.Eventually(t, "traffic", func() error {
		if keys(nodes[:3]) == before {
			return fmt.Errorf("still %d keys", before)
		}
		return nil
	})

	awaitInfo := func(node *redis.Client, want string) {
		sandboxtest.Eventually(t, want, func() error {
			if info, err := node.Info(ctx, "replication").Result(); !strings.Contains(info, want) {
				return fmt.Errorf("got %q, %w", info, err)
			}
			return nil
		})
	}
	swapImage(t, shop, "carts-0", pauseImage)
	awaitInfo(nodes[5], "role:master")
	swapImage(t, shop, "carts-0", "redis:7.0")
	awaitInfo(nodes[0], "master_link_status:up")
}
