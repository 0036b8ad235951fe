package mgmt

import (
	"context"
	"fmt"

	rabbithole "github.com/michaelklishin/rabbit-hole/v2"

	"github.com/rabbit-qps/rabbit-qps/config"
	"github.com/rabbit-qps/rabbit-qps/wire"
)

// smallestQuorum is the fewest nodes on which a quorum queue survives the loss of one.
const smallestQuorum = 3

// ResolveQueueType returns config.Classic or config.Quorum: the type of the
// installation's queues if it has any, or else the one asked for, or else the
// one that suits the cluster.
func (c *Client) ResolveQueueType(ctx context.Context, listing Listing) (string, error) {
	chosen := c.queueType == config.Classic || c.queueType == config.Quorum
	for _, name := range c.names.FixedQueues() {
		existing, found := listing.fixedTypes[name]
		if !found {
			continue
		}
		if existing != config.Classic && existing != config.Quorum {
			return "", conflict("declare queue "+name, "its type is "+existing)
		}
		if chosen && existing != c.queueType {
			return "", wire.AsPermanent(fmt.Errorf("--queue-type is %s, but %s is a %s queue: use --queue-type auto, or drain and delete this installation's queues first", c.queueType, name, existing))
		}
		return existing, nil
	}
	if chosen {
		return c.queueType, nil
	}
	nodes, err := c.clusterSize(ctx)
	if err != nil {
		return "", err
	}
	if nodes >= smallestQuorum {
		return config.Quorum, nil
	}
	return config.Classic, nil
}

// clusterSize reads the list of vhosts, since /api/nodes and /api/vhosts/NAME
// need more than the management tag.
func (c *Client) clusterSize(ctx context.Context) (nodes int, err error) {
	err = c.call(ctx, request{action: "count the cluster's nodes", timeout: listTimeout, columns: "name,cluster_state"}, func(api *rabbithole.Client) error {
		vhosts, err := api.ListVhosts()
		for _, vhost := range vhosts {
			if vhost.Name == c.vhost {
				nodes = len(vhost.ClusterState)
			}
		}
		return err
	})
	return nodes, err
}
