import java.io.File;
import java.net.InetSocketAddress;
import org.apache.zookeeper.server.ServerCnxnFactory;
import org.apache.zookeeper.server.ZooKeeperServer;

/**
 * Runs an old Kafka broker and its ZooKeeper in one process, so that one signal reaches both.
 *
 * <p>The arguments are ZooKeeper's folder, its port, and the broker's file of settings.
 */
public final class WithZooKeeper {
    private WithZooKeeper() {}

    public static void main(String[] arguments) throws Exception {
        File folder = new File(arguments[0]);
        InetSocketAddress address = new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[1]));
        ServerCnxnFactory.createFactory(address, 10).startup(new ZooKeeperServer(folder, folder, 2000));
        kafka.Kafka.main(new String[] {arguments[2]});
    }
}
