import java.util.*;
import java.util.function.Supplier;
import org.apache.helix.controller.dataproviders.ResourceControllerDataProvider;
import org.apache.helix.controller.rebalancer.strategy.AutoRebalanceStrategy;
import org.apache.helix.model.IdealState;
import org.apache.helix.model.OnlineOfflineSMD;
import org.apache.helix.zookeeper.datamodel.ZNRecord;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.coordinator.group.api.assignor.*;
import org.apache.kafka.coordinator.group.assignor.UniformAssignor;
import org.apache.kafka.coordinator.group.modern.*;

/**
 * Times two assignors when one of N nodes leaves, each node having had 10 slots. Only the call is timed: its input
 * is built beforehand. Prints a line for each: its name, the median milliseconds, and the slots that moved.
 */
public class Rivals {
    static final int SLOTS = 10;
    static final long WARM_UP_NANOS = 4_000_000_000L, MEASURE_NANOS = 3_000_000_000L;

    public static void main(String[] arguments) {
        int nodes = Integer.parseInt(arguments[0]);
        kafka(nodes, nodes / 2);
        helix(nodes, nodes / 2);
    }

    static void kafka(int nodes, int gone) {
        Uuid topic = new Uuid(1, 1);
        Map<String, MemberSubscriptionAndAssignmentImpl> members = new HashMap<>();
        Map<Integer, String> owners = new HashMap<>();
        for (int node = 0; node < nodes; node++) {
            if (node == gone) continue;
            Set<Integer> held = new HashSet<>();
            for (int slot = node * SLOTS; slot < (node + 1) * SLOTS; slot++) {
                held.add(slot);
                owners.put(slot, "n" + node);
            }
            // Unmodifiable, as the coordinator passes it: the assignor copies only what it changes.
            Assignment previous = new Assignment(Collections.unmodifiableMap(Map.of(topic, held)));
            members.put("n" + node, new MemberSubscriptionAndAssignmentImpl(
                Optional.empty(), Optional.empty(), Set.of(topic), previous));
        }
        GroupSpec group = new GroupSpecImpl(members, SubscriptionType.HOMOGENEOUS, Map.of(topic, owners));
        SubscribedTopicDescriber topics = new SubscribedTopicDescriber() {
            public int numPartitions(Uuid id) { return nodes * SLOTS; }
            public Set<String> racksForPartition(Uuid id, int partition) { return Set.of(); }
        };
        Supplier<GroupAssignment> assign = () -> new UniformAssignor().assign(group, topics);
        int moved = 0;
        for (var member : assign.get().members().entrySet())
            for (int slot : member.getValue().partitions().get(topic))
                if (!member.getKey().equals(owners.get(slot))) moved++;
        System.out.println("kafka " + medianMillis(assign) + " " + moved);
    }

    static void helix(int nodes, int gone) {
        List<String> all = new ArrayList<>(), partitions = new ArrayList<>();
        for (int node = 0; node < nodes; node++) all.add("n" + node);
        for (int slot = 0; slot < nodes * SLOTS; slot++) partitions.add("p_" + slot);
        LinkedHashMap<String, Integer> states = new LinkedHashMap<>(Map.of("ONLINE", 1));
        ResourceControllerDataProvider cluster = new ResourceControllerDataProvider();
        IdealState ideal = new IdealState("p");
        ideal.setReplicas("1");
        ideal.setStateModelDefRef("OnlineOffline");
        cluster.setIdealStates(List.of(ideal));
        cluster.setStateModelDefMap(Map.of("OnlineOffline", OnlineOfflineSMD.build()));
        // Its previous assignment is its own, less what was on the node that has left.
        ZNRecord first = new AutoRebalanceStrategy("p", partitions, states)
            .computePartitionAssignment(all, all, new HashMap<>(), cluster);
        Map<String, Map<String, String>> previous = new HashMap<>();
        first.getListFields().forEach((partition, on) -> previous.put(
            partition, on.get(0).equals("n" + gone) ? Map.of() : Map.of(on.get(0), "ONLINE")));
        List<String> live = new ArrayList<>(all);
        live.remove("n" + gone);
        Supplier<ZNRecord> assign = () -> new AutoRebalanceStrategy("p", partitions, states)
            .computePartitionAssignment(all, live, previous, cluster);
        int moved = 0;
        for (var partition : assign.get().getListFields().entrySet())
            if (!partition.getValue().equals(first.getListField(partition.getKey()))) moved++;
        System.out.println("helix " + medianMillis(assign) + " " + moved);
    }

    static volatile Object result;

    static double medianMillis(Supplier<?> call) {
        time(call, WARM_UP_NANOS);
        List<Long> nanos = time(call, MEASURE_NANOS);
        Collections.sort(nanos);
        return nanos.get(nanos.size() / 2) / 1e6;
    }

    static List<Long> time(Supplier<?> call, long atLeast) {
        List<Long> nanos = new ArrayList<>();
        for (long end = System.nanoTime() + atLeast; nanos.size() < 5 || System.nanoTime() < end; ) {
            long started = System.nanoTime();
            result = call.get();
            nanos.add(System.nanoTime() - started);
        }
        return nanos;
    }
}
