// Package ebs changes the type, speed and size of Amazon EBS volumes. It alone imports the AWS SDK.
package ebs

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"

	"github.com/ballast-ops/ballast/controllers/volumes/modifier"
	"github.com/ballast-ops/ballast/internal/worker"
)

// Provisioner is the CSI driver whose volumes this package changes.
const Provisioner = "ebs.csi.aws.com"

const callTimeout = 30 * time.Second

// pollBackoff doubles, since EC2's request allowance is the whole account's.
var pollBackoff = worker.Backoff{First: 500 * time.Millisecond, Max: 30 * time.Second, Factor: 2}

type client struct {
	ec2   *ec2.Client
	disks map[string]*disk
}

// disk is what this process knows of a change that it is following.
type disk struct {
	target  target
	last    modifier.Progress
	polls   int
	nextAsk time.Time
	// asked is true once this process has begun a modification; before is the start of the one before it.
	asked  bool
	before time.Time
}

// Open loads the user's AWS settings, as the aws command would.
func Open(ctx context.Context) (modifier.Modifier, error) {
	settings, err := config.LoadDefaultConfig(ctx, config.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, fmt.Errorf("cannot load the AWS settings: %w; check AWS_PROFILE and ~/.aws", err)
	}
	return &client{ec2: ec2.NewFromConfig(settings), disks: map[string]*disk{}}, nil
}

// inRegion prefers the volume's own region to the user's default.
func inRegion(change modifier.Change) func(*ec2.Options) {
	return func(options *ec2.Options) {
		if region := regionInZone.FindString(change.Zone); region != "" {
			options.Region = region
		}
	}
}

func answerOf(err error) (code, message string) {
	var answer smithy.APIError
	if errors.As(err, &answer) {
		return answer.ErrorCode(), answer.ErrorMessage()
	}
	return "", ""
}

func explain(err error, change modifier.Change) error {
	switch code, message := answerOf(err); code {
	case "":
		return fmt.Errorf("cannot ask EBS about %s: %w; check your AWS credentials, AWS_REGION and the network", change.Disk, err)
	case "UnauthorizedOperation":
		return fmt.Errorf("AWS answers UnauthorizedOperation for %s: ask for ec2:ModifyVolume, ec2:DescribeVolumes and ec2:DescribeVolumesModifications", change.Disk)
	default:
		return fmt.Errorf("AWS answers %s for %s: %s", code, change.Disk, message)
	}
}

func (c *client) volume(ctx context.Context, change modifier.Change) (types.Volume, error) {
	found, err := c.ec2.DescribeVolumes(ctx, &ec2.DescribeVolumesInput{VolumeIds: []string{change.Disk}}, inRegion(change))
	if err != nil {
		return types.Volume{}, err
	}
	if len(found.Volumes) == 0 {
		return types.Volume{}, &smithy.GenericAPIError{Code: "InvalidVolume.NotFound", Message: "check the account and the region"}
	}
	return found.Volumes[0], nil
}

// latest gives a zero modification for a volume that has had none.
func (c *client) latest(ctx context.Context, change modifier.Change) (latest types.VolumeModification, err error) {
	found, err := c.ec2.DescribeVolumesModifications(ctx, &ec2.DescribeVolumesModificationsInput{VolumeIds: []string{change.Disk}}, inRegion(change))
	if code, _ := answerOf(err); code == "InvalidVolumeModification.NotFound" {
		return latest, nil
	} else if err != nil {
		return latest, err
	}
	for _, m := range found.VolumesModifications {
		if !aws.ToTime(m.StartTime).Before(aws.ToTime(latest.StartTime)) {
			latest = m
		}
	}
	return latest, nil
}

func (c *client) modify(ctx context.Context, change modifier.Change, t target, volume types.Volume, dryRun bool) error {
	input := &ec2.ModifyVolumeInput{VolumeId: &change.Disk, VolumeType: t.kind}
	if t.gib > aws.ToInt32(volume.Size) {
		input.Size = &t.gib
	}
	if t.iops > 0 {
		input.Iops = &t.iops
	}
	if t.throughput > 0 {
		input.Throughput = &t.throughput
	}
	if dryRun {
		input.DryRun = &dryRun
	}
	_, err := c.ec2.ModifyVolume(ctx, input, inRegion(change))
	return err
}

func (c *client) Check(ctx context.Context, change modifier.Change) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	volume, err := c.volume(ctx, change)
	if err != nil {
		return nil, explain(err, change)
	}
	if volume.State != types.VolumeStateInUse && volume.State != types.VolumeStateAvailable {
		return nil, fmt.Errorf("%s is %s; wait until it is in use or available", change.Disk, volume.State)
	}
	t, warnings, err := targetOf(change, volume)
	if err != nil {
		return nil, err
	}
	warnings = append(warnings, "EBS allows four modifications of a volume in 24 hours, each only after the last has completed.")
	err = c.modify(ctx, change, t, volume, true)
	switch code, _ := answerOf(err); {
	case err == nil, code == "DryRunOperation":
		return warnings, nil
	case heldUp(err) != "":
		return append(warnings, fmt.Sprintf("%s will have to wait: %s.", change.Disk, heldUp(err))), nil
	}
	return nil, explain(err, change)
}

// heldUp words the answers that mean "later".
func heldUp(err error) string {
	switch code, message := answerOf(err); code {
	case "VolumeModificationRateExceeded":
		return coolDown(message)
	case "IncorrectModificationState":
		return "EBS has not completed the last modification"
	case "RequestLimitExceeded", "InternalError", "Unavailable":
		return "AWS asks for fewer requests (" + code + ")"
	}
	return ""
}

func (c *client) Step(ctx context.Context, change modifier.Change) (modifier.Progress, error) {
	d := c.disks[change.Disk]
	if d == nil {
		d = &disk{}
		c.disks[change.Disk] = d
	}
	if time.Now().Before(d.nextAsk) {
		return d.last, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	progress, err := c.step(ctx, change, d)
	if err == nil {
		d.last, d.nextAsk, d.polls = progress, time.Now().Add(pollBackoff.Delay(d.polls)), d.polls+1
	}
	return progress, err
}

func (c *client) step(ctx context.Context, change modifier.Change, d *disk) (modifier.Progress, error) {
	if d.target == (target{}) {
		volume, err := c.volume(ctx, change)
		if err != nil {
			return waitOrFail(err, change)
		}
		t, _, err := targetOf(change, volume)
		if err != nil {
			return modifier.Progress{}, err
		}
		d.target = t
	}
	t := d.target
	latest, err := c.latest(ctx, change)
	if err != nil {
		return waitOrFail(err, change)
	}
	started := aws.ToTime(latest.StartTime)
	same := latest.ModificationState != "" && t.askedIn(latest)
	switch status := latest.ModificationState; {
	case same && (status == types.VolumeModificationStateCompleted || status == types.VolumeModificationStateOptimizing):
		return modifier.Progress{Done: true}, nil
	case same && status != types.VolumeModificationStateFailed:
		return modifier.Progress{}, nil
	case d.asked && started.Equal(d.before):
		return modifier.Progress{}, nil // EC2's reads lag its writes
	case d.asked && same:
		// Asking again and again would use up the day's four modifications.
		return modifier.Progress{}, fmt.Errorf("EBS failed to modify %s: %s", change.Disk, aws.ToString(latest.StatusMessage))
	case d.asked:
		return modifier.Progress{}, fmt.Errorf("something else has modified %s meanwhile; look at it in AWS, then run the command again", change.Disk)
	}
	volume, err := c.volume(ctx, change)
	if err == nil && t.metBy(volume) {
		return modifier.Progress{Done: true}, nil
	} else if err == nil {
		err = c.modify(ctx, change, t, volume, false)
	}
	if err != nil {
		return waitOrFail(err, change)
	}
	d.asked, d.before, d.polls = true, started, 0
	return modifier.Progress{}, nil
}

func waitOrFail(err error, change modifier.Change) (modifier.Progress, error) {
	if why := heldUp(err); why != "" {
		return modifier.Progress{HeldUp: why}, nil
	}
	return modifier.Progress{}, explain(err, change)
}
