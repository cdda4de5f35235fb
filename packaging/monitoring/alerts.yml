# SPDX-License-Identifier: BSD-3-Clause
# Prometheus alert rules for nvmfxd. Name this file under rule_files, and the scrape job "nvmfxd".
# An upgrade replaces it, so change thresholds in a copy.
groups:
  - name: nvmfxd
    rules:
      - alert: NvmfxdDown
        expr: up{job="nvmfxd"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "nvmfxd on {{ $labels.instance }} does not answer"
          description: "Run `nvmfxd status` there, and read its log."

      - alert: NvmfxdDeviceFailed
        expr: nvmfx_failed_bdevs > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A device of {{ $labels.instance }} has failed or is out of reach"
          description: "`nvmfxd status` names it, and the log has the cause."

      - alert: NvmfxdDevicePending
        expr: nvmfx_pending_bdevs > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A device of {{ $labels.instance }} has been missing since the start"
          description: "Its hosts wait for it. `nvmfxd status` names it and the cause."

      - alert: NvmfxdAddressPending
        expr: nvmfx_pending_addresses > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot listen on one of its addresses"
          description: "Hosts lack that path. `nvmfxd status` names it and the cause."

      - alert: NvmfxdStateNotStored
        expr: nvmfx_state_unstored > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its state directory"
          description: "A restart would lose a change. `nvmfxd status` has the cause."

      - alert: NvmfxdStillDrained
        expr: nvmfx_paths_drained > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been drained for an hour"
          description: "Hosts do not use it, even after a restart. `nvmfxd drain --undo` ends that."

      - alert: NvmfxdSwitchUnfinished
        expr: nvmfx_subsystem_moves_unfinished_switches > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has given up a subsystem that no daemon may be serving"
          description: "Run its `nvmfxd subsystem move` again. `nvmfxd status` names it."

      - alert: NvmfxdWorkerSaturated
        expr: rate(nvmfx_worker_busy_seconds_total[5m]) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The worker on core {{ $labels.core }} of {{ $labels.instance }} is over 90% busy"
          description: "Try `steerctl rebalance`, or give the daemon more --cores."

  - name: nvmfxd-io
    rules:
      - alert: NvmfxdCommandsFail
        expr: |
          sum without (operation) (rate(nvmfx_namespace_errors_total{operation!="compare"}[5m]))
          > 0.01 * sum without (operation) (rate(nvmfx_namespace_operations_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the commands for {{ $labels.bdev }} on {{ $labels.instance }} fail"
          description: "`nvme error-log` on a host, or `steerctl trace`, shows their status."

      - alert: NvmfxdSlowIo
        expr: |
          histogram_quantile(0.99, sum without (operation) (
            rate(nvmfx_namespace_latency_seconds_bucket{operation=~"read|write"}[5m]))) > 0.1
          unless rate(nvmfx_namespace_throttled_seconds_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "1% of the reads and writes of {{ $labels.bdev }} on {{ $labels.instance }} take over 100 ms"
          description: "`steerctl slow on`, and then `steerctl slow`, shows where they wait."

      - alert: NvmfxdThrottled
        expr: rate(nvmfx_namespace_throttled_seconds_total[5m]) > 0.5
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.bdev }} on {{ $labels.instance }} is held back by its rate limit"
          description: "Commands wait for the limit most of the time. bdev_set_qos_limit changes it."

      - alert: NvmfxdHostGone
        expr: nvmfx_host_io_queues == 0 and max_over_time(nvmfx_host_io_queues[30m]) > 0
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.host }} has left {{ $labels.instance }}"
          description: "It had I/O queues within the last half hour, and has none now."

  - name: nvmfxd-network
    rules:
      - alert: NvmfxdRetransmissions
        expr: |
          rate(nvmfx_tcp_retransmits_total[5m])
          > 0.01 * rate(nvmfx_tcp_segments_out_total[5m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} retransmits over 1% of its segments on the XDP path"
          description: "`steerctl flows` shows which hosts lose them."

      - alert: NvmfxdPacketsDropped
        expr: rate(nvmfx_xsk_rx_ring_full_total[5m]) + rate(nvmfx_xsk_rx_dropped_total[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops packets before a worker sees them"
          description: "A worker cannot keep up, or something else runs on its core."

      - alert: NvmfxdDataCorrupted
        expr: increase(nvmfx_data_digest_errors_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Data has reached {{ $labels.instance }} with a wrong digest"
          description: "It was refused, but a host without data digests has no such protection. The log names the host."

      - alert: NvmfxdProtocolErrors
        expr: increase(nvmfx_pdu_errors_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps closing connections for protocol errors"
          description: "The log names the peer and the error."

  - name: nvmfxd-volumes
    rules:
      - alert: NvmfxdStoreFilling
        expr: |
          nvmfx_store_free_bytes < 0.2 * nvmfx_store_size_bytes
          and nvmfx_store_free_bytes < nvmfx_store_demand_bytes
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Store {{ $labels.store }} of {{ $labels.instance }} is over 80% full"
          description: "Its thin volumes can ask for more than is left. Delete volumes or snapshots, or grow it."

      - alert: NvmfxdStoreFull
        expr: increase(nvmfx_store_refused_writes_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Store {{ $labels.store }} of {{ $labels.instance }} is full, and writes fail"
          description: "Delete volumes or snapshots, or grow it. `nvmfxd volume list` shows what each uses."

      - alert: NvmfxdStoreFailed
        expr: nvmfx_store_failed > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Store {{ $labels.store }} of {{ $labels.instance }} cannot write its metadata"
          description: "Writes that need new space fail. The log has the cause."

  - name: nvmfxd-mirrors
    rules:
      - alert: NvmfxdMirrorDegraded
        expr: >-
          nvmfx_mirror_degraded > 0
          unless on (instance, mirror)
          label_replace(delta(nvmfx_progress_done_bytes{kind="rebuild"}[5m]) > 0, "mirror", "$1", "name", "(.*)")
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Mirror {{ $labels.mirror }} of {{ $labels.instance }} has lost a member"
          description: "`nvmfxd mirror list` says why. Bring it back, or run `nvmfxd mirror replace`."

      - alert: NvmfxdMirrorUnsteady
        expr: increase(nvmfx_mirror_drops_total[1h]) + increase(nvmfx_mirror_repaired_reads_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A member of mirror {{ $labels.mirror }} of {{ $labels.instance }} has had errors"
          description: "The log names it. Replace it if they go on."

      - alert: NvmfxdMirrorDiffers
        expr: nvmfx_mirror_differing_blocks > 0
        labels: {severity: critical}
        annotations:
          summary: "The members of mirror {{ $labels.mirror }} of {{ $labels.instance }} differ"
          description: "Replace the one that is wrong, or run `nvmfxd mirror scrub --repair`."

  - name: nvmfxd-drives
    rules:
      - alert: NvmfxdDriveFailed
        expr: nvmfx_drive_failed > 0
        labels: {severity: critical}
        annotations:
          summary: "Drive {{ $labels.drive }} of {{ $labels.instance }} has failed"
          description: "A reset did not bring it back."

      - alert: NvmfxdDriveWarning
        expr: nvmfx_drive_critical_warning > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Drive {{ $labels.drive }} of {{ $labels.instance }} reports a critical warning"
          description: "Its spare capacity, temperature, reliability or backup power is at fault, or it is read-only."

      - alert: NvmfxdDriveMediaErrors
        expr: increase(nvmfx_drive_media_errors_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Drive {{ $labels.drive }} of {{ $labels.instance }} has new media errors"
          description: "It could not recover some data."

      - alert: NvmfxdDriveHot
        expr: nvmfx_drive_temperature_celsius > 70
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Drive {{ $labels.drive }} of {{ $labels.instance }} is above 70 °C"
          description: "It may slow itself down. Check its cooling."

      - alert: NvmfxdDriveWorn
        expr: nvmfx_drive_endurance_used_ratio >= 0.9 or nvmfx_drive_available_spare_ratio < 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Drive {{ $labels.drive }} of {{ $labels.instance }} is near the end of its life"
          description: "It has used 90% of its endurance, or has under 20% of its spare capacity. Plan to replace it."

      - alert: NvmfxdDriveHealthStale
        expr: nvmfx_drive_health_age_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Drive {{ $labels.drive }} of {{ $labels.instance }} no longer reports its health"
          description: "The other alerts for this drive rest on old values."
